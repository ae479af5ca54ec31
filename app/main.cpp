#include "app/command.h"
#include "app/reference.h"
#include "app/report.h"
#include "app/terminal_progress.h"
#include "graph/layout_process.h"

#include <CLI/CLI.hpp>

#include <map>

namespace shardscope {
namespace {

void addOption(CLI::App& parser, const Option& option) {
    CLI::Option* added = std::visit(
        [&]<typename T>(T* target) {
            if constexpr (std::is_same_v<T, bool>)
                return parser.add_flag(option.name, *target, option.help);
            else
                return parser.add_option(option.name, *target, option.help);
        },
        option.target);
    added->required(option.required);
    // A list after a flag takes one value each time, so that it does not swallow the arguments that follow.
    if (option.name.starts_with('-') && std::holds_alternative<std::vector<std::string>*>(option.target))
        added->allow_extra_args(false);
    if (!option.choices.empty())
        added->transform(CLI::IsMember(option.choices, CLI::ignore_case));
}

/// The parser of a command; for "checkpoint show", it first makes the one of "checkpoint".
CLI::App* addCommand(CLI::App& top, std::map<std::string, CLI::App*>& families, Command& command) {
    std::string name = command.name();
    CLI::App* parent = &top;
    if (const auto space = name.find(' '); space != std::string::npos) {
        const std::string family = name.substr(0, space);
        CLI::App*& parser = families[family];
        if (parser == nullptr)
            parser = top.add_subcommand(family, familySummary(family))->require_subcommand(1);
        parent = parser;
        name.erase(0, space + 1);
    }
    CLI::App* parser = parent->add_subcommand(name, command.summary());
    for (const Option& option : command.options())
        addOption(*parser, option);
    return parser;
}

int runCommand(Command& command, bool asJson) {
    command.wantsJson = asJson;
    TerminalProgress terminal;
    try {
        Result<Report> report = command.run(terminal.progress());
        terminal.finish();
        return report ? printReport(std::move(*report), asJson) : printRefusal(report.error(), asJson);
    } catch (const std::bad_alloc&) {
        terminal.finish();
        return printRefusal({"this machine has too little memory for that", {}, "out_of_host_memory"}, asJson);
    }
}

int runCommandLine(int argc, char** argv) {
    CLI::App top(fmt::format("{}. With no command, it opens the window.", kProgramSummary), "shardscope");
    top.set_version_flag("--version", "Shardscope " SHARDSCOPE_VERSION);
    top.require_subcommand(0, 1);
    std::vector<std::string> paths;
    top.add_option("paths", paths, "A scenario, program or folder to open in the window");

    bool asJson = false;
    std::map<std::string, CLI::App*> families;
    std::vector<CLI::App*> parsers;
    const auto commands = allCommands();
    for (const auto& command : commands) {
        parsers.push_back(addCommand(top, families, *command));
        parsers.back()->add_flag("--json", asJson, kJsonHelp);
    }
    try {
        top.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
        return top.exit(error) == 0 ? Fine : UnusableInput;
    }
    for (std::size_t i = 0; i < commands.size(); ++i)
        if (parsers[i]->parsed())
            return runCommand(*commands[i], asJson);
    return runWindow(paths);
}

} // namespace
} // namespace shardscope

int main(int argc, char** argv) {
    if (const auto code = shardscope::serveLayoutIfAsked(argc, argv))
        return *code;
    return shardscope::runCommandLine(argc, argv);
}
