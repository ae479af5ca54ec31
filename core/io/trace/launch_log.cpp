#include "io/trace/launch_log.h"

#include "base/text.h"
#include "io/trace/flight_dump.h"
#include "io/trace/formats.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <utility>

namespace shardscope {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr Nanos kSecond = 1'000'000'000;
using Words = std::initializer_list<std::string_view>;

bool isDigit(char c) {
    return c >= '0' && c <= '9';
}

bool isWordCharacter(char c) {
    return isDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

bool hasAny(std::string_view text, Words words) {
    return std::ranges::any_of(words, [&](std::string_view word) { return text.find(word) != kNone; });
}

std::string withoutColours(std::string_view line) {
    std::string plain;
    for (std::size_t at = 0; at < line.size(); ++at) {
        if (line[at] == '\x1b')
            at = std::min(line.find_first_not_of("[0123456789;", at + 1), line.size());
        else if (line[at] != '\0')
            plain += line[at];
    }
    return plain;
}

/// The number after the first of `keys` that stands as a word: "loss: 0.5", "step=[30]", "ips 12.5".
std::optional<double> numberAfter(std::string_view line, Words keys) {
    for (const std::string_view key : keys) {
        for (std::size_t at = line.find(key); at != kNone; at = line.find(key, at + 1)) {
            const std::size_t start = line.find_first_not_of(" :=[(", at + key.size());
            if ((at > 0 && isWordCharacter(line[at - 1])) || start == kNone || start == at + key.size())
                continue;
            const std::string_view rest = line.substr(start);
            if (rest.starts_with("nan") || rest.starts_with("inf"))
                return std::nan("");
            if (const auto number = parseReal(rest.substr(0, rest.find_first_not_of("0123456789.e+-"))))
                return number;
        }
    }
    return std::nullopt;
}

std::optional<std::int64_t> countAfter(std::string_view line, Words keys, double most = 4e9) {
    const auto number = numberAfter(line, keys);
    return number && *number >= 0 && *number <= most ? std::optional(static_cast<std::int64_t>(*number)) : std::nullopt;
}

std::string_view listAfter(std::string_view line, std::string_view mark) {
    const std::size_t open = line.find(mark) == kNone ? kNone : line.find('[', line.find(mark));
    const std::size_t close = line.find(']', open);
    return close == kNone ? "" : line.substr(open, close - open + 1);
}

/// "ValueError: ...", "paddle.base.core.EnforceNotMet: ..." or a bare "AssertionError".
bool isException(std::string_view line) {
    const std::string_view type = line.substr(0, line.find(':'));
    return !type.empty() && std::ranges::all_of(type, [](char c) { return isWordCharacter(c) || c == '.'; });
}

class LogReader {
public:
    LogReader(LaunchLog& log, int year) : m_log(log), m_year(year) {}

    void read(std::string_view line, int number) {
        m_line = number;
        const std::optional<Nanos> time = timeOf(line);
        if (hasAny(line, {"starts to listen", "Successfully connected", "Server listening on", "Please NOTE: device",
                          "running server with"}))
            beginLaunch();
        if (time) {
            m_log.firstTime = m_log.firstTime.value_or(*time);
            m_log.lastTime = time;
        }
        if (readError(line))
            return;
        readGroups(line);
        readStep(lowerCase(line), time);
    }

    void finish() {
        if (m_inTraceback)
            addError("a traceback that is cut short");
        // Where steps are numbered, a line with only an epoch is that epoch's summary.
        if (std::ranges::any_of(m_log.steps, [](const LoggedStep& step) { return step.step.has_value(); }))
            std::erase_if(m_log.steps, [](const LoggedStep& step) { return !step.step; });
    }

private:
    /// A stamp within the first few characters. In a pattern, y, m and d stand for the digits of the date.
    std::optional<Nanos> timeOf(std::string_view line) {
        constexpr std::size_t kLatestStart = 24;
        for (std::size_t at = 0; at < std::min(line.size(), kLatestStart); ++at)
            if (isDigit(line[at]) && (at == 0 || !isDigit(line[at - 1])))
                for (const std::string_view pattern :
                     {"yyyy-mm-dd", "yyyy/mm/dd", "mm/dd/yyyy", "mm/dd", "yyyymmdd", "mmdd"})
                    if (const auto time = match(line.substr(at), std::string(pattern) + " HH:MM:SS"))
                        return time;
        return std::nullopt;
    }

    std::optional<Nanos> match(std::string_view text, std::string_view pattern) {
        std::array<int, 6> fields = {};
        for (std::size_t i = 0; i < pattern.size(); ++i) {
            const std::size_t field = std::string_view("ymdHMS").find(pattern[i]);
            if (i == text.size() || (field == kNone ? text[i] != pattern[i] : !isDigit(text[i])))
                return std::nullopt;
            if (field != kNone)
                fields[field] = fields[field] * 10 + (text[i] - '0');
        }
        const auto [stated, month, day, hour, minute, second] = fields;
        if (month < 1 || month > 12 || day < 1 || day > 31 || (stated != 0 && (stated < 1970 || stated > 2100)))
            return std::nullopt;
        const bool newYear = m_month == 12 && month == 1 && m_year < 2100;
        m_year = stated != 0 ? stated : m_year + (newYear ? 1 : 0);
        m_month = month;
        m_log.year = m_log.year != 0 ? m_log.year : stated;
        const std::chrono::sys_days date = std::chrono::year(m_year) / month / day;
        Nanos time = (((Nanos(date.time_since_epoch().count()) * 24 + hour) * 60 + minute) * 60 + second) * kSecond;
        text.remove_prefix(pattern.size());
        if (text.starts_with('.') || text.starts_with(','))
            for (Nanos unit = kSecond / 10, i = 1; i < std::ssize(text) && isDigit(text[i]); ++i, unit /= 10)
                time += unit * (text[i] - '0');
        return time;
    }

    bool dying() const {
        return !m_log.errors.empty() && m_log.errors.back().launch == m_log.launches - 1 &&
               !m_log.errors.back().survived;
    }

    void beginLaunch() {
        if (dying() || (!m_log.steps.empty() && m_log.steps.back().launch == m_log.launches - 1))
            ++m_log.launches;
    }

    void addError(std::string_view message) {
        using Kind = LoggedError::Kind;
        const Kind kind = hasAny(message, {"Termination signal", "KeyboardInterrupt", "Interrupt signal"})
                              ? Kind::Stopped
                          : hasAny(lowerCase(message), {"timeout", "timed out", "connection re", "connection closed",
                                                        "broken pipe", "remote process", "tcp receive error"})
                              ? Kind::Peer
                              : Kind::Own;
        // A second traceback with nothing to chain it to the first is from a launch that failed before any other sign.
        if (dying() && m_inTraceback && m_hadTraceback && !m_chained)
            ++m_log.launches;
        if (!dying()) {
            m_hadTraceback = false;
            m_log.errors.push_back(
                {kind, std::string(trimmed(message)), m_line, m_log.launches - 1, {}, m_log.lastTime});
        }
        if (m_inTraceback && m_log.errors.back().source.file.empty())
            m_log.errors.back().source = m_frame;
        m_hadTraceback = m_hadTraceback || m_inTraceback;
        m_inTraceback = m_chained = false;
    }

    bool readError(std::string_view line) {
        const std::string_view text = trimmed(line);
        if (text.ends_with("Traceback (most recent call last):") && !text.starts_with("C++")) {
            m_inTraceback = true;
            m_frame = {};
        } else if (hasAny(text, {"During handling of the above exception", "was the direct cause of the following"})) {
            m_chained = true;
        } else if (m_inTraceback && text.starts_with("File \"")) {
            if (!hasAny(text, {"site-packages", "dist-packages", "/lib/python"}))
                m_frame = {std::string(text.substr(6, text.find('"', 6) - 6)),
                           static_cast<int>(countAfter(text, {"line"}, 1e9).value_or(0))};
        } else if ((m_inTraceback && isException(line)) || text.starts_with("FatalError:") ||
                   (text.starts_with("Error: ") && hasAny(text, {"Assertion"})) || text.starts_with("what():") ||
                   (text.size() > 5 && text[0] == 'F' && isDigit(text[1]) && hasAny(text, {".cc:", ".cu:", ".h:"}))) {
            addError(text);
        } else if (hasAny(text, {"*** Aborted at"}) && dying()) {
            if (const auto seconds = countAfter(text, {"Aborted at"})) {
                m_log.errors.back().aborted = *seconds * kSecond;
                const std::chrono::sys_days date(std::chrono::days(*seconds / 86'400));
                if (m_log.year == 0)
                    m_log.year = static_cast<int>(std::chrono::year_month_day(date).year());
                // Nothing of this process follows its signal handler.
                m_ended = true;
            }
        } else {
            if (m_ended && !text.empty() && !hasAny(text, {"SignalInfo"})) {
                m_ended = false;
                beginLaunch();
            }
            return m_inTraceback && line.starts_with(' ');
        }
        return true;
    }

    void readGroups(std::string_view line) {
        if (hasAny(line, {"HybridParallelInfo"})) {
            if (const auto rank = countAfter(line, {"rank_id"}, kHighestRecordedRank); rank && !m_log.rank)
                m_log.rank = static_cast<Rank>(*rank);
            double size = 1;
            for (const std::string axis : {"dp", "mp", "pp", "sharding", "sep"}) {
                size *= numberAfter(line, {axis + "_degree"}).value_or(1);
                for (const char* suffix : {"_group:", ":group:"})
                    if (const std::string_view members = listAfter(line, axis + suffix); !members.empty())
                        m_log.groups.try_emplace(axis, members);
            }
            if (m_log.ranks == 0 && size >= 1 && size <= kHighestRecordedRank)
                m_log.ranks = static_cast<int>(size);
        } else if (hasAny(line, {"init nccl context"}) && m_log.ranks == 0) {
            m_log.ranks = static_cast<int>(countAfter(line, {"nranks"}, kHighestRecordedRank).value_or(0));
        } else if (hasAny(line, {"running server with"})) {
            m_log.isServer = true;
        } else if (const std::string_view text = trimmed(line); text.ends_with("_info:")) {
            m_axis = text.substr(0, text.size() - 6);
        } else if (text.starts_with("GroupInfo(") && !m_axis.empty()) {
            m_log.groups.try_emplace(std::exchange(m_axis, ""), listAfter(text, "world="));
        }
    }

    /// A step's line has a counter and a figure. That tells it from a setting such as "print_step: 100".
    void readStep(std::string_view line, std::optional<Nanos> time) {
        if (!hasAny(line, {"loss", "ips", "cost", "speed"}))
            return;
        LoggedStep step{time,
                        countAfter(line, {"epoch", "epoch_id", "pass", "pass_id"}),
                        countAfter(line, {"global_step", "step", "step_id", "iter", "batch", "batch_id"}),
                        m_log.launches - 1,
                        numberAfter(line, {"loss", "batch_loss", "train_loss", "avg_loss"}),
                        numberAfter(line, {"ips", "avg_ips", "interval_samples_per_second"}),
                        numberAfter(line, {"batch_cost", "avg_batch_cost"})};
        // "epoch: [0] [200/268]".
        if (const std::size_t at = line.find("] [", line.find("epoch")); !step.step && at != kNone)
            step.step = parseInteger(line.substr(at + 3, line.find('/', at) - at - 3));
        if ((!step.step && !step.epoch) || (!step.loss && !step.speed && !step.cost))
            return;
        if (dying())
            m_log.errors.back().survived = true;
        m_log.steps.push_back(step);
    }

    LaunchLog& m_log;
    int m_year;
    int m_month = 0;
    int m_line = 0;
    bool m_inTraceback = false;
    bool m_hadTraceback = false;
    bool m_chained = false;
    bool m_ended = false;
    Location m_frame;
    std::string m_axis;
};

} // namespace

bool isLaunchLog(const TraceHead& head) {
    const std::string name = head.file.name();
    if (head.bytes.substr(0, 64).find('\0') != kNone || trimmed(head.bytes).starts_with("{\""))
        return false;
    // A log that prints a program, and has no error, was opened for the program.
    if (hasAny(head.bytes, {"{ // block ", "= \"pd_op."}) && !hasAny(head.bytes, {"Traceback (most"}))
        return false;
    // A log holds whatever the program printed, so the launcher's name for it has to count too.
    return name.starts_with("workerlog.") || name.starts_with("serverlog.") ||
           hasAny(head.bytes, {" gen_comm_id_helper.cc:", " tcp_utils.cc:", " brpc_ps_server.cc:", " nccl_context.cc:",
                               "] Please NOTE: device: ", " - HybridParallelInfo: ", "\nC++ Traceback (most recent"});
}

Result<LaunchLog> readLaunchLog(const TraceFile& file, int year) {
    const std::string text = SS_TRY(readUnpacked(file));
    LaunchLog log{.file = file, .isServer = file.name().starts_with("serverlog")};
    LogReader reader(log, year);
    int number = 0;
    for (const std::string_view line : split(text, text.find('\n') == kNone ? '\r' : '\n')) {
        ++number;
        // A progress bar redraws itself after a carriage return.
        for (const std::string_view part : split(line, '\r'))
            reader.read(withoutColours(part), number);
    }
    reader.finish();
    return log;
}

} // namespace shardscope
