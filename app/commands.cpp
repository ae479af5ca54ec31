#include "app/command.h"

namespace shardscope {

#define COMMAND(Name) std::unique_ptr<Command> make##Name##Command();
#include "app/commands.def"
#undef COMMAND

std::vector<std::unique_ptr<Command>> allCommands() {
    std::vector<std::unique_ptr<Command>> commands;
#define COMMAND(Name) commands.push_back(make##Name##Command());
#include "app/commands.def"
#undef COMMAND
    return commands;
}

} // namespace shardscope
