#pragma once

#include <sys/resource.h>

#include <csignal>

namespace shardscope::test {

/// Calls `work` while no file can grow past `room` bytes, which stands in for a full disk.
template <typename Work>
void withFullDisk(rlim_t room, const Work& work) {
    rlimit before{};
    getrlimit(RLIMIT_FSIZE, &before);
    const rlimit small{room, before.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    work();
    setrlimit(RLIMIT_FSIZE, &before);
    std::signal(SIGXFSZ, handler);
}

} // namespace shardscope::test
