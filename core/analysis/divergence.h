#pragma once

#include "analysis/provenance.h"
#include "base/finding.h"

namespace shardscope {

/// The first value that differs from its reference by more than rounding.
struct Divergence {
    enum class Reference : std::uint8_t { OneDevice, Dump, WithoutFaults };
    enum class Pattern : std::uint8_t {
        None,
        ConstantFactor,
        PermutedShards,
        MissingReduction,
        DoubleReduction,
        StaleCopy,
        ReplicaDrift,
        /// The op read another tensor than it should.
        WrongOperand,
        MissingOp,
        /// One device runs another op here, or the same with other attributes.
        OtherOp,
        NotFinite,
    };

    Reference reference = Reference::OneDevice;
    Pattern pattern = Pattern::None;
    Held value;
    /// The op to look at. It wrote `value`; or, where an op is missing, it is the first to read it.
    Place place;
    std::string op;
    /// What the reference calls the value.
    std::string counterpart;
    /// What is compared, in one shape: the value, or the sum of `terms` if it is a partial sum. `expected` is unknown
    /// where the reference has nothing like it.
    Tensor got;
    Tensor expected;
    std::vector<Held> terms;
    /// The largest difference that counts as rounding, and how many elements are further off.
    double bound = 0;
    std::int64_t wrongCount = 0;
    /// `got` over `expected`, where that is constant; else 1.
    double factor = 1;
    /// Sentences: what kind of fault it is, and which of the job's results it spoils.
    std::string cause;
    std::string symptom;
    std::string fix;

    bool wrongAt(std::int64_t index) const;
};

/// "constant_factor", or "" for none.
std::string_view nameOf(Divergence::Pattern pattern);
/// "one device", "the dump".
std::string_view nameOf(Divergence::Reference reference);
/// "2.0", "0.125".
std::string formatFactor(double factor);

/// The factor that makes `got` of `expected` to within `rounding` of its size; nothing if there is none but 0.
std::optional<double> constantFactor(const Tensor& got, const Tensor& expected, double rounding);

/// Counts the wrong elements and places the first. Where there is no pattern yet, it looks for those that the two
/// tensors show by themselves: a factor, blocks out of order, or numbers that are not finite.
void completeDivergence(Divergence& divergence, double rounding);

Finding findingOf(const Recording& recording, const Divergence& divergence);

/// The place of an op as it ran, on a rank or on another process.
Place placeOf(const Recording& recording, const Span& span);
/// Sets the place and the op: the one that wrote the divergence's value, or, if none did, when it came in `step`.
void placeAtWriter(Divergence& divergence, const Recording& recording, int step);

/// The largest finite magnitude.
double largestMagnitude(const Tensor& tensor);
/// The relative error that honest rounding reaches in one step, by the coarsest type in the program.
double roundingOf(const Program& program);

} // namespace shardscope
