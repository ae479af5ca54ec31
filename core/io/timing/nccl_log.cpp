// The output of nccl-tests: for each run, a list of ranks, a line of column names and a row for each size.

#include "base/text.h"
#include "io/timing/timings.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using LogWords = std::vector<std::string_view>;

LogWords logWordsOf(std::string_view line) {
    // mpirun --tag-output starts each line with "[1,0]<stdout>:".
    if (const std::size_t tag = line.find("<stdout>:"); tag != std::string_view::npos)
        line.remove_prefix(tag + 9);
    LogWords words;
    for (std::size_t at = 0; (at = line.find_first_not_of(" \t\r", at)) != std::string_view::npos;) {
        words.push_back(line.substr(at, line.find_first_of(" \t\r", at) - at));
        at += words.back().size();
    }
    return words;
}

std::optional<CommKind> ncclKindNamedIn(std::string text) {
    std::erase_if(text, [](char c) { return c == '_' || c == '-'; });
    text = lowerCase(text);
    constexpr std::pair<std::string_view, CommKind> kNames[] = {{"allreduce", CommKind::AllReduce},
                                                                {"allgather", CommKind::AllGather},
                                                                {"reducescatter", CommKind::ReduceScatter},
                                                                {"alltoall", CommKind::AllToAll},
                                                                {"sendrecv", CommKind::Send},
                                                                {"broadcast", CommKind::Broadcast},
                                                                {"reduce", CommKind::Reduce}};
    for (const auto& [name, kind] : kNames)
        if (text.find(name) != std::string::npos)
            return kind;
    return std::nullopt;
}

/// A terminal's colour codes, as in a log that was captured from one.
std::string withoutColourCodes(std::string_view text) {
    std::string plain;
    for (std::size_t code = 0; (code = text.find("\x1b[")) != std::string_view::npos;) {
        plain += text.substr(0, code);
        text.remove_prefix(std::min(text.find_first_not_of("0123456789;", code + 2), text.size() - 1) + 1);
    }
    return plain += text;
}

class NcclLogReader {
public:
    explicit NcclLogReader(const std::string& name) : m_where{name} { m_timings.format = "nccl-tests log"; }

    Result<Timings> read(std::string_view text) {
        for (const std::string_view line : split(text, '\n')) {
            ++m_where.line;
            const LogWords words = logWordsOf(line);
            if (words.size() > 1 && words[0] == "#")
                readComment(words);
            else if (words.size() > 1 && m_tail > 0 && parseInteger(words[0]) && parseInteger(words[1]))
                readRow(words);
        }
        endRun();
        return std::move(m_timings);
    }

private:
    struct Row {
        Bytes size = 0;
        double micros = 0;
        /// Bus bandwidth over algorithm bandwidth, which tells the collective.
        double ratio = 0;
        bool reduces = false;
        bool rooted = false;
        Location where;
    };

    void readComment(const LogWords& words) {
        const auto after = [&](std::string_view key) {
            const auto found = std::ranges::find(words, key);
            return words.end() - found > 1 ? found[1] : std::string_view();
        };
        const bool starts = !after("starting:").empty();
        if (starts || (words[1] == "nThread" && !m_hostNames.empty()))
            endRun();
        if (starts)
            m_test = after("starting:");
        // Where the ranks are split into groups, each group runs the same test.
        if (words[1] == "Rank" && !after("on").empty() && parseInteger(after("Group")).value_or(0) == 0) {
            const auto host = std::ranges::find(m_hostNames, after("on")) - m_hostNames.begin();
            if (host == std::ssize(m_hostNames)) {
                m_hostNames.emplace_back(after("on"));
                m_hosts.push_back(0);
            }
            ++m_hosts[host];
            const auto bus = std::ranges::find_if(words, [](std::string_view word) { return word.ends_with(']'); });
            if (bus != words.end() && m_timings.device.empty())
                m_timings.device = join(std::vector<std::string>(bus + 1, words.end()), " ");
        }
        // Old versions leave cells before the times blank, so those are counted from the end.
        if (const auto rate = std::ranges::find(words, "algbw"); words[1] == "size" && rate != words.end())
            m_tail = words.end() - rate + 1 + (words.back() == "timestamp" ? 1 : 0);
    }

    void readRow(const LogWords& words) {
        const auto figure = [&](std::ptrdiff_t column) {
            const double value =
                std::ssize(words) >= m_tail + 3 ? parseReal(words.end()[column - m_tail]).value_or(-1) : -1;
            return std::isfinite(value) ? value : -1;
        };
        const Bytes size = parseInteger(words[0]).value_or(0);
        if (figure(0) <= 0 || figure(1) < 0 || figure(2) < 0 || size < 0 || size > Bytes{1} << 50)
            return m_timings.skipped.push_back({"the row is cut short, or has no size or time", m_where});
        const std::span<const std::string_view> settings(words.begin() + 3, words.end() - m_tail);
        const auto isOperation = [](std::string_view word) { return word != "none" && !parseInteger(word); };
        const auto isRoot = [](std::string_view word) { return parseInteger(word).value_or(-1) >= 0; };
        if (size > 0)
            m_rows.push_back({size, figure(0), figure(1) > 0 ? figure(2) / figure(1) : 0,
                              std::ranges::any_of(settings, isOperation), std::ranges::any_of(settings, isRoot),
                              m_where});
    }

    /// Versions before 2.16 do not name the test. Only all_gather and alltoall then look alike.
    std::optional<CommKind> kindOfRun(int ranks) const {
        if (!m_test.empty())
            return ncclKindNamedIn(m_test);
        const Row& row = m_rows.back();
        const std::optional<CommKind> named = ncclKindNamedIn(std::filesystem::path(m_where.file).filename().string());
        if (row.rooted)
            return row.reduces ? CommKind::Reduce : CommKind::Broadcast;
        if (named == CommKind::Send && std::abs(row.ratio - 1) < 0.01)
            return named;
        if (row.reduces)
            return row.ratio > 1.5 * (ranks - 1) / ranks ? CommKind::AllReduce : CommKind::ReduceScatter;
        return named == CommKind::AllGather || named == CommKind::AllToAll ? named : std::nullopt;
    }

    void endRun() {
        int ranks = 0;
        for (const int onHost : m_hosts)
            ranks += onHost;
        const std::optional<CommKind> kind = m_rows.empty() || ranks < 2 ? std::nullopt : kindOfRun(ranks);
        const std::string reason = ranks < 2 ? "its run lists fewer than two ranks"
                                   : m_test.empty()
                                       ? "its run does not name its collective; put that in the file's name"
                                       : m_test + " is not a collective that Shardscope prices";
        for (const Row& row : m_rows) {
            if (kind)
                m_timings.calls.push_back({*kind, m_hosts, ranks,
                                           kind == CommKind::AllGather ? row.size / ranks : row.size, row.micros * 1e3,
                                           row.where});
            else
                m_timings.skipped.push_back({reason, row.where});
        }
        m_rows.clear();
        m_hosts.clear();
        m_hostNames.clear();
        m_test.clear();
        m_tail = 0;
    }

    Timings m_timings;
    Location m_where;
    std::string m_test;
    std::vector<std::string> m_hostNames;
    std::vector<int> m_hosts;
    /// How many words a row has from its first time on; 0 before the column names.
    std::ptrdiff_t m_tail = 0;
    std::vector<Row> m_rows;
};

} // namespace

bool isNcclLog(std::string_view text) {
    const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
    return has("# nThread ") || has("# Collective test starting") || (has("algbw") && has("out-of-place"));
}

Result<Timings> parseNcclLog(std::string_view text, const std::string& name) {
    return NcclLogReader(name).read(withoutColourCodes(text));
}

} // namespace shardscope
