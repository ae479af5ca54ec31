#include "app/terminal_progress.h"

#include <fmt/core.h>

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace shardscope {
namespace {

/// The signal that asked the work to stop, or 0.
std::atomic<int> caughtSignal = 0;

/// A signal that the shell told us to ignore, as under nohup, stays ignored.
void handleSignals(void (*handler)(int)) {
    for (const int signal : {SIGINT, SIGTERM}) {
        struct sigaction action {};
        sigaction(signal, nullptr, &action);
        if (action.sa_handler == SIG_IGN)
            continue;
        action.sa_handler = handler;
        action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
        sigaction(signal, &action, nullptr);
    }
}

/// Phases name users' files, which must not steer the terminal. A line that wrapped could not be cleared.
std::string fittedToTerminal(std::string line) {
    std::ranges::replace_if(
        line, [](unsigned char c) { return c < ' ' || c == 0x7F; }, ' ');
    winsize size{};
    std::size_t room = (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80) - 1;
    while (room > 0 && room < line.size() && (line[room] & 0xC0) == 0x80)
        --room;
    return line.substr(0, room);
}

[[noreturn]] void endBySignal(int signal) {
    std::fputs("shardscope: interrupted\n", stderr);
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    std::_Exit(128 + signal);
}

} // namespace

TerminalProgress::TerminalProgress() : m_watcher([this](const std::stop_token& done) { watch(done); }) {
    handleSignals([](int signal) { caughtSignal = signal; });
}

TerminalProgress::~TerminalProgress() {
    handleSignals(SIG_DFL);
}

void TerminalProgress::finish() {
    m_watcher = {};
    handleSignals(SIG_DFL);
    if (caughtSignal != 0)
        endBySignal(caughtSignal);
}

void TerminalProgress::watch(const std::stop_token& done) {
    using namespace std::chrono_literals;
    using Clock = std::chrono::steady_clock;
    const char* terminal = std::getenv("TERM");
    const bool shows = isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
    const auto start = Clock::now();
    auto lastCalm = start;
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any wake;
    std::string shown;
    const auto show = [&](std::string line) {
        if (std::exchange(shown, line) != line)
            std::fputs(("\r" + line + "\033[K").c_str(), stderr);
    };
    while (!wake.wait_for(lock, done, 100ms, [&] { return done.stop_requested(); })) {
        if (caughtSignal == 0)
            lastCalm = Clock::now();
        else
            m_stop.request_stop();
        // Work that does not notice is ended all the same. Files are replaced atomically, so none is left half written.
        if (Clock::now() - lastCalm > 5s) {
            show({});
            endBySignal(caughtSignal);
        }
        const auto elapsed = Clock::now() - start;
        if (!shows || elapsed < 500ms)
            continue;
        const double fraction = std::min(m_progress.fraction(), 1.0);
        const std::string phase = caughtSignal != 0 ? "Stopping" : m_progress.phase();
        show(fittedToTerminal(fmt::format("{:3} s  {}{}", elapsed / 1s,
                                          fraction < 0 ? "" : fmt::format("{:3.0f}%  ", 100 * fraction),
                                          phase.empty() ? "Working" : phase)));
    }
    show({});
}

} // namespace shardscope
