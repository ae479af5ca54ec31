#pragma once

// The numbers of two runs, bit for bit. Whether they are right is the twin's question, and not asked here.

#include "sim/run.h"

#include <array>

namespace shardscope {

struct PsReport;

struct ValueChange {
    /// Unknown never counts as the same.
    enum class Kind : std::uint8_t { Same, Differs, OtherShape, OnlyInFirst, OnlyInSecond, Unknown };

    std::string name;
    /// For a fetch, from 0. Nothing for what the run ends with.
    std::optional<int> step;
    Kind kind = Kind::Same;
    std::int64_t count = 0;
    std::int64_t differing = 0;
    /// The element that differs most, by how much, and its two values. A number against NaN differs infinitely.
    std::int64_t element = 0;
    double largest = 0;
    std::array<double, 2> values = {};
};

/// "differs", "only in B".
std::string_view nameOf(ValueChange::Kind kind);

ValueChange compareTensors(std::string name, const Tensor& first, const Tensor& second);

/// Each fetch in each step, and then the last parameters.
std::vector<ValueChange> compareResults(const Run& first, const Run& second);

/// For each table with keys that both have: its number of rows, and the stored fields of the rows that are in both.
std::vector<ValueChange> compareTables(const PsReport& first, const PsReport& second);

struct FirstDifference {
    ValueChange change;
    /// The op and its process, in the second recording.
    Place place;
    std::string process;
    std::string op;
    ProcessId processId = -1;
    /// When the op ends in each.
    std::array<Moment, 2> moments = {};
};

/// The earliest output of an op in `second` that differs from the same in `first`: the nth of that name on that
/// process. Nothing if none does, or if the two do not have the same processes.
std::optional<FirstDifference> firstDifference(const Recording& first, const Recording& second,
                                               const Progress& progress);

} // namespace shardscope
