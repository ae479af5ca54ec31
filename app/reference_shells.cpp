#include "app/reference.h"
#include "base/text.h"

#include <map>

namespace shardscope {
namespace {

/// The words that may follow each beginning, with their summaries: after "", "run" and "checkpoint"; after
/// "checkpoint", "show".
using NextWords = std::map<std::string, std::map<std::string, std::string>>;

NextWords nextWordsOf(const std::vector<CommandEntry>& commands) {
    NextWords next;
    for (const CommandEntry& command : commands) {
        const std::vector<std::string_view> words = split(command.name, ' ');
        const std::string first(words.front());
        next[""][first] = words.size() == 1 ? command.summary : familySummary(first);
        if (words.size() > 1)
            next[first][std::string(words.back())] = command.summary;
    }
    return next;
}

std::vector<OptionEntry> withCommonFlags(std::vector<OptionEntry> options) {
    options.push_back({.name = "--json", .help = kJsonHelp});
    options.push_back({.name = "--help", .help = "Show the help"});
    return options;
}

std::string withBackslashes(std::string_view text, std::string_view special) {
    std::string escaped;
    for (const char letter : text) {
        if (special.find(letter) != std::string_view::npos)
            escaped += '\\';
        escaped += letter;
    }
    return escaped;
}

std::string zshWord(std::string_view text) {
    return '"' + withBackslashes(text, "\\\"$`") + '"';
}

std::string fishWord(std::string_view text) {
    return '\'' + withBackslashes(text, "\\'") + '\'';
}

std::string zshSpecOf(const OptionEntry& option) {
    const std::string values = !option.choices.empty()  ? "(" + join(option.choices, " ") + ")"
                               : option.value == "TEXT" ? "_files"
                                                        : " ";
    if (!option.isFlag())
        return fmt::format("{}:{}:{}", option.repeats ? "*" : "", option.name, values);
    const std::string flag =
        fmt::format("{}{}[{}]", option.repeats ? "*" : "", option.name, withBackslashes(option.help, "\\[]:"));
    return option.value.empty() ? flag : fmt::format("{}:{}:{}", flag, lowerCase(option.value), values);
}

} // namespace

std::string bashCompletion(const std::vector<CommandEntry>& commands) {
    std::string cases;
    for (const CommandEntry& command : commands) {
        std::vector<std::string> flags, choices;
        cases += fmt::format("        '{} '*)\n            case $previous in\n", command.name);
        for (const OptionEntry& option : withCommonFlags(command.options)) {
            if (!option.isFlag()) {
                choices.insert(choices.end(), option.choices.begin(), option.choices.end());
                continue;
            }
            flags.push_back(option.name);
            if (!option.choices.empty())
                cases += fmt::format("                {}) words='{}' ;;\n", option.name, join(option.choices, " "));
        }
        cases += fmt::format("                *) words='{}' flags='{}' ;;\n            esac ;;\n", join(choices, " "),
                             join(flags, " "));
    }
    for (const auto& [before, next] : nextWordsOf(commands)) {
        std::string words;
        for (const auto& word : next)
            words += word.first + " ";
        cases += fmt::format("        '{} ') words='{}' flags='--help{}' ;;\n", before, trimmed(words),
                             before.empty() ? " --version" : "");
    }
    // Where no word fits, `-o default` offers files.
    return fmt::format(R"(_shardscope() {{
    local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words= flags=
    case "${{COMP_WORDS[*]:1:COMP_CWORD-1}} " in
{}    esac
    [[ $current == -* ]] && words=$flags
    COMPREPLY=($(compgen -W "$words" -- "$current"))
}}
complete -o default -F _shardscope shardscope
)",
                       cases);
}

std::string zshCompletion(const std::vector<CommandEntry>& commands) {
    std::string script = "#compdef shardscope\n\nlocal -a next\ncase \"${words[2,CURRENT-1]} \" in\n";
    for (const CommandEntry& command : commands) {
        script += fmt::format("    '{0} '*)\n        shift {1} words\n        (( CURRENT -= {1} ))\n        _arguments",
                              command.name, split(command.name, ' ').size());
        for (const OptionEntry& option : withCommonFlags(command.options))
            script += " \\\n            " + zshWord(zshSpecOf(option));
        script += " ;;\n";
    }
    for (const auto& [before, next] : nextWordsOf(commands)) {
        script += fmt::format("    '{} ')\n        next=(\n", before);
        for (const auto& word : next)
            script += "            " + zshWord(word.first + ":" + word.second) + "\n";
        script += fmt::format("        )\n        _describe command next{} ;;\n", before.empty() ? " || _files" : "");
    }
    return script + "    *) _files ;;\nesac\n";
}

std::string fishCompletion(const std::vector<CommandEntry>& commands) {
    std::string script = R"(function __shardscope_after
    string match -qr -- "^\S+ $argv[1]\$" (string join ' ' -- (commandline -opc) '')
end
)";
    const auto add = [&](const std::string& pattern, const std::string& what, const std::string& help) {
        script += fmt::format("complete -c shardscope -n '__shardscope_after \"{}\"' {} -d {}\n", pattern, what,
                              fishWord(help));
    };
    for (const auto& [before, next] : nextWordsOf(commands))
        for (const auto& word : next)
            add(before.empty() ? "" : before + " ", (before.empty() ? "-a " : "-f -a ") + word.first, word.second);
    for (const CommandEntry& command : commands)
        for (const OptionEntry& option : withCommonFlags(command.options)) {
            std::string what = option.isFlag() ? "-l " + option.name.substr(2) : "";
            if (!option.choices.empty())
                what += (option.isFlag() ? " -x -a " : "-f -a ") + fishWord(join(option.choices, " "));
            else if (option.isFlag() && !option.value.empty())
                what += option.value == "TEXT" ? " -r" : " -x";
            if (!what.empty())
                add(command.name + " .*", what, option.help);
        }
    return script;
}

} // namespace shardscope
