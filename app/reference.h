#pragma once

// The manual page, the shells' completions and the manual's page of commands, all made from the commands themselves.

#include "app/command.h"

namespace shardscope {

inline constexpr const char* kProgramSummary = "A debugger and simulator for distributed training";
inline constexpr const char* kJsonHelp = "Print one JSON object";

/// "Work with a checkpoint", for the first word of "checkpoint show".
std::string familySummary(const std::string& family);

struct OptionEntry {
    /// "--out", or a bare word for an argument that goes by position.
    std::string name;
    std::string help;
    /// What stands for its value: "N", "NUMBER" or "TEXT". A switch has none.
    std::string value;
    std::vector<std::string> choices;
    bool required = false;
    bool repeats = false;

    bool isFlag() const { return name.starts_with('-'); }
};

struct CommandEntry {
    std::string name;
    std::string summary;
    /// Without `--json` and `--help`, which every command has.
    std::vector<OptionEntry> options;
};

std::vector<CommandEntry> describeCommands();

std::string manualPage(const std::vector<CommandEntry>& commands);
std::string markdownReference(const std::vector<CommandEntry>& commands);
std::string bashCompletion(const std::vector<CommandEntry>& commands);
std::string zshCompletion(const std::vector<CommandEntry>& commands);
std::string fishCompletion(const std::vector<CommandEntry>& commands);

} // namespace shardscope
