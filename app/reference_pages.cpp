#include "app/reference.h"
#include "base/text.h"

#include <algorithm>
#include <cctype>

namespace shardscope {
namespace {

constexpr const char* kAboutCommands =
    "With no command, shardscope opens the window on the paths that it is given. No command needs a display. Files and "
    "folders are recognised by their content. Every command takes --help, and --json to print one JSON object in place "
    "of text.";
constexpr const char* kExitMeanings[] = {"The command ran, and found no error.",
                                         "It found an error in the job, such as a hang or a wrong value.",
                                         "The input or the arguments could not be used; standard error says why."};

/// "--out TEXT", "--unfold" or "INPUT...".
std::string spellingOf(const OptionEntry& option) {
    if (option.isFlag())
        return option.value.empty() ? option.name : option.name + " " + option.value;
    std::string name = option.name;
    std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
    return option.repeats ? name + "..." : name;
}

std::string meaningOf(const OptionEntry& option) {
    std::string text = option.help + ".";
    if (!option.choices.empty())
        text += fmt::format(" One of: {}.", join(option.choices, ", "));
    return option.isFlag() && option.repeats ? text + " It may be repeated." : text;
}

std::string synopsisOf(const CommandEntry& command) {
    std::string text = "shardscope " + command.name;
    for (const OptionEntry& option : command.options)
        if (option.required)
            text += " " + spellingOf(option);
        else if (!option.isFlag())
            text += " [" + spellingOf(option) + "]";
    return text + " [OPTIONS]";
}

/// A line of roff that prints as `text`.
std::string roffLine(std::string_view text) {
    std::string line = "\\&";
    for (const char letter : text)
        if (letter == '\\')
            line += "\\e";
        else if (letter == '-')
            line += "\\-";
        else if (letter == '\'')
            line += "\\(aq";
        else
            line += letter;
    return line + "\n";
}

std::string roffItem(std::string_view term, std::string_view meaning) {
    return ".TP\n.B\n" + roffLine(term) + roffLine(meaning);
}

std::string markdownText(std::string_view text) {
    std::string escaped;
    for (const char letter : text) {
        if (std::string_view("\\|*<").find(letter) != std::string_view::npos)
            escaped += '\\';
        escaped += letter;
    }
    return escaped;
}

} // namespace

std::string manualPage(const std::vector<CommandEntry>& commands) {
    std::string page = fmt::format(".\\\" -*- coding: UTF-8 -*-\n.TH SHARDSCOPE 1 \"\" \"Shardscope {}\"\n.nh\n.ad l\n"
                                   ".SH NAME\nshardscope \\- {}\n",
                                   SHARDSCOPE_VERSION, lowerCase(kProgramSummary));
    page += ".SH SYNOPSIS\n.B shardscope\n[PATH...]\n.br\n.B shardscope\nCOMMAND [ARGUMENTS]\n.SH DESCRIPTION\n";
    page += roffLine("Shardscope runs every rank of a PaddlePaddle training job on one machine, with real values and a "
                     "virtual clock, and shows why it hangs, computes wrong numbers or moves too many bytes.");
    page += ".PP\n" + roffLine(kAboutCommands) + ".SH COMMANDS\n";
    for (const CommandEntry& command : commands) {
        page += ".SS\n" + roffLine(synopsisOf(command)) + roffLine(command.summary + ".");
        for (const OptionEntry& option : command.options)
            page += roffItem(spellingOf(option), meaningOf(option));
    }
    page += ".SH EXIT STATUS\n";
    for (std::size_t code = 0; code < std::size(kExitMeanings); ++code)
        page += roffItem(std::to_string(code), kExitMeanings[code]);
    page += ".SH FILES\nThese are under the installation's prefix, such as /usr.\n";
    page += roffItem("share/shardscope/samples", "Small jobs, each named for what it teaches.");
    page += roffItem("share/shardscope/python", "The Python package that captures a training script.");
    return page + roffItem("share/doc/shardscope", "The manual; start at README.md.");
}

std::string markdownReference(const std::vector<CommandEntry>& commands) {
    std::string page = fmt::format("# Commands\n\n<!-- `./dev docs` makes this page from the commands in app/. -->\n\n"
                                   "{}\n\n| Exit code | Meaning |\n|---|---|\n",
                                   kAboutCommands);
    for (std::size_t code = 0; code < std::size(kExitMeanings); ++code)
        page += fmt::format("| {} | {} |\n", code, kExitMeanings[code]);
    page += "\n| Command | Job |\n|---|---|\n";
    for (const CommandEntry& command : commands) {
        std::string anchor = command.name;
        std::ranges::replace(anchor, ' ', '-');
        page += fmt::format("| [`{}`](#{}) | {} |\n", command.name, anchor, markdownText(command.summary));
    }
    for (const CommandEntry& command : commands) {
        page +=
            fmt::format("\n## {}\n\n`{}`\n\n| Argument | Meaning |\n|---|---|\n", command.name, synopsisOf(command));
        for (const OptionEntry& option : command.options)
            page += fmt::format("| `{}` | {} |\n", spellingOf(option), markdownText(meaningOf(option)));
    }
    return page;
}

} // namespace shardscope
