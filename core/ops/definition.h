#pragma once

// How an op enters the registry. Only core/ops includes this.

#include "ops/registry.h"

#include <absl/container/flat_hash_map.h>

#include <deque>

namespace shardscope::ops {

class Call;

/// An op's shape rule and kernel in one: it checks its operands, declares its results, and fills them if
/// `Call::computes`. It sees only sized operands and known shape settings, unless its entry is `raw`.
using Rule = std::function<Result<void>(Call&)>;

/// A gradient shares its forward op's attributes and the details of its ports. Each result `p_grad` starts out shaped
/// like the operand `p`, so a gradient with no kernel needs no rule.
struct GradientEntry {
    std::string_view inputs;
    std::string_view outputs;
    Rule rule;
};

/// One op. Ports are words of the form `name[marks][:Slot|OtherSlot][>operand or =operand]`:
///
///     ?  optional      *  a list       ~  only its shape is read      ^  only in ProgramDesc
///     #  a setting that decides the results' shapes                   $  a setting that decides only their values
///     >  the result is written into that operand                      =  the result is a view of that operand
///
/// A slot defaults to the name in CamelCase. Attributes are `name[:desc_name|other][=default]`.
struct Entry {
    /// As PIR spells it, without "pd_op.". Further words are other PIR names of the same op. Where two
    /// dialects of PIR share a name, one op takes another: "unpack=builtin.split".
    std::string_view name;
    /// ProgramDesc's names; empty if it is the same, and "-" if there is none.
    std::string_view desc;
    std::string_view inputs = "x";
    std::string_view outputs = "out";
    std::string_view attributes;
    /// Without one, the results have their declared shapes.
    Rule rule;
    GradientEntry gradient;
    OpPattern pattern = OpPattern::Other;
    /// For each element of the largest tensor, unless the rule counts for itself. A gradient does twice as many.
    double flops = 1;
    /// False if the rule only ever gives shapes.
    bool kernel = true;
    /// The rule takes values as they are: missing, unsized or arrays.
    bool raw = false;
};

struct Definition : OpSchema {
    Rule rule;
    double flops = 1;
    bool kernel = false;
    bool raw = false;
    /// A bit for each operand that is marked `$`.
    std::uint32_t valueSettings = 0;
};

class Registry {
public:
    /// Built on first use, and never changed.
    static const Registry& instance();

    void add(const Entry& entry);
    const Definition* find(const Op& op) const;
    const Definition* named(std::string_view name) const;
    const std::deque<Definition>& all() const { return m_definitions; }

private:
    using Index = absl::flat_hash_map<std::string, const Definition*>;

    void addGradient(Definition& forward, const GradientEntry& entry);
    void index(const Definition& definition);

    std::deque<Definition> m_definitions;
    Index m_byName;
    Index m_byDescType;
    Index m_builtins;
};

/// The port that `slot`, at `position` among an op's operands or results, belongs to; else -1.
int portIndexOf(const std::vector<Port>& ports, Dialect dialect, const Slot& slot, int position);
/// The name under which `op` holds this attribute; null if it has none.
const std::string* storedNameOf(const Op& op, const AttributeSchema& attribute);
const AttributeSchema* attributeNamed(const OpSchema& schema, std::string_view name);
/// An attribute that holds ProgramDesc's code for a type, or its name; `DType::Unknown` if it holds neither.
DType dtypeOf(const Attributes& attributes, std::string_view name);

/// Says which members of a list result an op's variables stand for, where only some gradients are wanted.
inline constexpr std::string_view kPositionsAttribute = "result_positions";

void addActivations(Registry& registry);
void addArithmetic(Registry& registry);
void addAttention(Registry& registry);
void addConvolutions(Registry& registry);
void addJoins(Registry& registry);
void addLookups(Registry& registry);
void addLosses(Registry& registry);
void addMatmuls(Registry& registry);
void addNormalizations(Registry& registry);
void addOptimizers(Registry& registry);
void addPlumbing(Registry& registry);
void addPooling(Registry& registry);
void addReductions(Registry& registry);
void addReshapes(Registry& registry);
void addSequences(Registry& registry);
void addSlices(Registry& registry);
void addSources(Registry& registry);
void addSplitTensors(Registry& registry);

} // namespace shardscope::ops
