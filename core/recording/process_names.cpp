#include "recording/process_names.h"

#include "base/text.h"
#include "recording/queries.h"

namespace shardscope {

Result<std::vector<ProcessId>> parseProcesses(std::string_view text, const Recording& recording) {
    std::string wanted = lowerCase(trimmed(text));
    std::vector<std::string> names;
    for (const Process& process : recording.processes) {
        if (lowerCase(process.name) == wanted)
            return std::vector{static_cast<ProcessId>(names.size())};
        names.push_back(process.name);
    }
    std::string_view list = wanted;
    for (const std::string_view word : {"ranks", "rank"})
        list = list.starts_with(word) ? list.substr(word.size()) : list;
    std::vector<ProcessId> found;
    for (const std::string_view part : split(list, ',')) {
        const std::vector<std::string_view> ends = split(part, '-');
        const auto first = parseInteger(ends.front()), last = parseInteger(ends.back());
        if (!first || !last || ends.size() > 2 || *first > *last)
            return fail("there is no process '{}'; the job has {}", trimmed(text), listInWords(names, 4));
        for (std::int64_t rank = *first; rank <= *last; ++rank) {
            found.push_back(rank > INT32_MAX ? -1 : processOfRank(recording, static_cast<Rank>(rank)));
            if (found.back() < 0)
                return fail("there is no rank {}; the job has {}", rank, listInWords(names, 4));
        }
    }
    return found;
}

} // namespace shardscope
