#include "app/reference.h"
#include "base/text.h"

#include <map>

namespace shardscope {
namespace {

OptionEntry entryOf(const Option& option) {
    // Of "-o,--out", the long name comes last.
    OptionEntry entry{.name = std::string(split(option.name, ',').back()),
                      .help = option.help,
                      .value = "TEXT",
                      .choices = option.choices,
                      .required = option.required,
                      .repeats = std::holds_alternative<std::vector<std::string>*>(option.target)};
    if (std::holds_alternative<bool*>(option.target))
        entry.value = "";
    else if (std::holds_alternative<std::optional<std::int64_t>*>(option.target))
        entry.value = "N";
    else if (std::holds_alternative<std::optional<double>*>(option.target))
        entry.value = "NUMBER";
    return entry;
}

class ReferenceCommand : public Command {
public:
    std::string name() const override { return "reference"; }
    std::string summary() const override { return "Print the manual page, or a shell's completion script"; }

    std::vector<Option> options() override {
        std::vector<std::string> formats;
        for (const auto& writer : m_writers)
            formats.push_back(writer.first);
        return {{"format", "What to print", &m_format, true, formats}};
    }

    Result<Report> run(Progress&) override {
        const std::string text = m_writers.at(m_format)(describeCommands());
        return Report{.json = {{"format", m_format}, {"text", text}}, .text = text};
    }

private:
    const std::map<std::string, std::string (*)(const std::vector<CommandEntry>&)> m_writers = {
        {"man", manualPage},
        {"markdown", markdownReference},
        {"bash", bashCompletion},
        {"zsh", zshCompletion},
        {"fish", fishCompletion}};
    std::string m_format;
};

} // namespace

std::string familySummary(const std::string& family) {
    return fmt::format("Work with a {}", family);
}

std::vector<CommandEntry> describeCommands() {
    std::vector<CommandEntry> entries;
    for (const auto& command : allCommands()) {
        entries.push_back({command->name(), command->summary(), {}});
        for (const Option& option : command->options())
            entries.back().options.push_back(entryOf(option));
    }
    return entries;
}

std::unique_ptr<Command> makeReferenceCommand() {
    return std::make_unique<ReferenceCommand>();
}

} // namespace shardscope
