#include "ps/wire.h"

namespace shardscope::ps {
namespace {

/// brpc's header, and a typical size of its metadata, which varies by a few bytes with the call's number.
constexpr Bytes kRpcHeader = 12, kRequestMetadata = 52, kReplyMetadata = 14;

Bytes varintSize(Bytes value) {
    Bytes size = 1;
    for (; value >= 128; value >>= 7)
        ++size;
    return size;
}

} // namespace

std::string_view nameOf(Command command) {
    constexpr std::string_view kNames[kCommandCount] = {
        "pull_sparse",     "push_sparse", "pull_dense", "push_dense", "set_dense",  "geo_upload",
        "geo_delta",       "geo_fetch",   "barrier",    "step_count", "save",       "export",
        "cache_threshold", "save_cache",  "load",       "shrink",     "table_stat", "set_date",
        "revert",          "stop_server", "begin_pass", "end_pass",   "restart"};
    return kNames[static_cast<int>(command)];
}

bool isPull(Command command) {
    using enum Command;
    return command == PullSparse || command == PullDense || command == GeoFetch || command == Export;
}

bool isPush(Command command) {
    using enum Command;
    return command == PushSparse || command == PushDense || command == SetDense || command == GeoUpload ||
           command == GeoDelta;
}

WireSize requestSize(Command command, std::int64_t keys, std::int64_t floats) {
    using enum Command;
    Bytes payload = 0;
    if (command == PullSparse)
        payload = 1 + 12 * keys;
    else if (command == PushDense || command == SetDense)
        payload = 4 + 4 * floats;
    else if (isPush(command) || command == BeginPass)
        payload = 8 * keys + 4 * floats;
    else if (command == Barrier || command == StepCount)
        payload = command == Barrier ? 1 : 12;
    const bool rows = command == PushSparse || command == GeoDelta || command == GeoUpload;
    const bool counted = rows || command == PullDense || command == PullSparse;
    const bool inside = rows || command == PushDense || command == Barrier || command == StepCount;
    return {payload, kRpcHeader + kRequestMetadata + 6 + (counted ? 6 : 0) + (inside ? 1 + varintSize(payload) : 0)};
}

WireSize replySize(Command command, std::int64_t keys, std::int64_t floats) {
    const Bytes payload = command == Command::GeoFetch    ? 4 + 8 * keys + 4 * floats
                          : command == Command::TableStat ? 16
                          : isPull(command)               ? 4 * floats
                                                          : 0;
    return {payload, kRpcHeader + kReplyMetadata + (command == Command::TableStat ? 6 : 4)};
}

} // namespace shardscope::ps
