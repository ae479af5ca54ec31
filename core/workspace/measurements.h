#pragma once

// From files of timings and from traces to points that a cluster can be fitted to.

#include "cluster/fit.h"
#include "io/timing/timings.h"

namespace shardscope {

struct TimingSource {
    std::filesystem::path path;
    Timings timings;
};

/// Each path is a file of timings or a trace, or a folder of them. Traces are read as one job. `batch` stands for a
/// leading -1 in the program beside a trace, unless it is 0. It fails on a named file that gives no timing.
Result<std::vector<TimingSource>> readTimingSources(const std::vector<std::filesystem::path>& paths, std::int64_t batch,
                                                    Progress& progress);

/// The files of timings among `paths` and in the folders among them, traces aside.
std::vector<std::filesystem::path> timingFilesIn(const std::vector<std::filesystem::path>& paths);

/// For clusters of alike hosts with `devicesPerHost` each. Steps that cannot be laid out join the source's `skipped`.
Result<std::vector<Measurement>> measurementsOf(TimingSource& source, int devicesPerHost, Progress& progress);

} // namespace shardscope
