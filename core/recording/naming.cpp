#include "recording/naming.h"

#include "base/text.h"
#include "base/units.h"

namespace shardscope {

std::string describeProcesses(const Recording& recording, std::span<const ProcessId> processes) {
    std::vector<Rank> ranks;
    std::vector<std::string> names;
    for (const ProcessId process : processes) {
        names.push_back(recording.processes[process].name);
        if (recording.processes[process].rank >= 0)
            ranks.push_back(recording.processes[process].rank);
    }
    return ranks.size() == processes.size() ? describeRanks(ranks) : listInWords(names);
}

} // namespace shardscope
