#include "app/command.h"

namespace shardscope {

int runWindow(const std::vector<std::string>&) {
    return 2;
}

} // namespace shardscope
