#pragma once

#include "ui/scene/scene.h"

namespace shardscope {

/// Least, greatest and mean are over the finite elements.
struct ValueStatistics {
    std::int64_t finite = 0;
    std::int64_t nans = 0;
    std::int64_t infinities = 0;
    double least = 0;
    double greatest = 0;
    double mean = 0;

    static ValueStatistics of(const Tensor& tensor);
    void add(const ValueStatistics& other);
    /// "min -1.5, max 2, mean 0.25, 3 NaN", or "" if there are no elements.
    std::string text() const;
};

/// What one process holds of a variable at the cursor.
struct RankValue {
    ProcessId process = -1;
    std::string name;
    /// Absent until something writes it.
    std::optional<ValueVersion> version;
    /// Its part of the whole tensor, where the layout is known.
    std::optional<Region> region;
    /// The process's latest op wrote it.
    bool justChanged = false;
    /// If it just changed and can be compared element by element: what it was.
    Tensor before;
    ValueStatistics statistics;

    /// Null unless it has elements to show.
    const Tensor* elements() const;
    /// Why there are none: "not written yet", "shape only".
    std::string absence() const;
    bool changedAt(std::int64_t index) const;
};

struct RankValues {
    std::string variable;
    std::optional<Layout> layout;
    /// A limited number of the processes that have the variable, always with the one in focus.
    std::vector<RankValue> ranks;
    std::int64_t holders = 0;
    ValueStatistics statistics;
};

/// `earlier` only saves going over the same elements again.
RankValues gatherValues(const ViewState& state, const std::string& variable, ProcessId focus,
                        const RankValues* earlier = nullptr);

/// When the process last finished an op, at or before `moment`; 0 if it has finished none.
Moment latestOpEnd(const Recording& recording, ProcessId process, Moment moment);

/// The variable's layout on this process, or else in the job. Null if it has none.
const Layout* findLayout(const Workspace& workspace, const std::string& variable, ProcessId process);

/// "0.0123", "NaN", "-Inf": four digits, or with `exact` as many as tell it from its neighbours.
std::string formatElement(const Tensor& tensor, std::int64_t index, bool exact = false);
std::string formatNumber(double value);

} // namespace shardscope
