#pragma once

// What `paddle.distributed.launch` leaves for each process: whatever the program and Paddle printed. Later launches
// append to the same file.

#include "io/trace/source.h"

#include <map>

namespace shardscope {

struct LoggedStep {
    /// By the log's own clock, in nanoseconds since 1970.
    std::optional<Nanos> time;
    std::optional<std::int64_t> epoch;
    std::optional<std::int64_t> step;
    int launch = 0;
    std::optional<double> loss;
    /// Samples a second, and seconds a step, as the program printed them.
    std::optional<double> speed;
    std::optional<double> cost;
};

struct LoggedError {
    /// In the order of blame.
    enum class Kind : std::uint8_t {
        Own,
        /// A timeout or a lost connection, which another process may have caused.
        Peer,
        /// SIGTERM or an interrupt, as when the launcher ends the rest of a job.
        Stopped,
    };

    Kind kind = Kind::Own;
    std::string message;
    int line = 0;
    int launch = 0;
    /// The innermost frame of the traceback outside installed packages.
    Location source;
    /// The last time stamp before it, and the time since 1970 in UTC that Paddle's signal handler printed.
    std::optional<Nanos> after;
    std::optional<Nanos> aborted;
    /// The process logged more steps afterwards.
    bool survived = false;
};

struct LaunchLog {
    TraceFile file;
    bool isServer = false;
    std::optional<Rank> rank;
    /// The job's size, if a line gives it.
    int ranks = 0;
    int launches = 1;
    /// "dp" to "[0, 1]", as first logged.
    std::map<std::string, std::string> groups;
    std::vector<LoggedStep> steps;
    /// One for each failure: what a process prints while it dies belongs to the error that came first.
    std::vector<LoggedError> errors;
    std::optional<Nanos> firstTime;
    std::optional<Nanos> lastTime;
    /// The first year that the log states, or 0.
    int year = 0;
};

/// Many time stamps leave the year out. `year` is taken for those until a line states one.
Result<LaunchLog> readLaunchLog(const TraceFile& file, int year);

} // namespace shardscope
