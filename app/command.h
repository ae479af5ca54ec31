#pragma once

#include "base/finding.h"
#include "base/progress.h"

#include <nlohmann/json.hpp>

#include <memory>

namespace shardscope {

using Json = nlohmann::ordered_json;

/// A flag or an argument. Commands describe theirs this way so that only one file compiles CLI11.
struct Option {
    /// "--out", or a bare word for an argument that goes by position.
    std::string name;
    std::string help;
    std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<std::int64_t>*, std::optional<double>*>
        target;
    bool required = false;
    /// If not empty, the only values that are allowed.
    std::vector<std::string> choices;
};

/// What a command has to say. The caller prints `json` or `text`, adds the findings, and sets the exit code by them.
struct Report {
    Json json = Json::object();
    std::string text;
    std::vector<Finding> findings;
};

class Command {
public:
    virtual ~Command() = default;

    /// "run". Two words, as in "checkpoint show", make it a subcommand of the first.
    virtual std::string name() const = 0;
    virtual std::string summary() const = 0;
    /// Their targets are members of this command. Every command also has `--json`.
    virtual std::vector<Option> options() = 0;
    /// An error is unusable input: exit code 2.
    virtual Result<Report> run(Progress& progress) = 0;

    /// Whether `--json` was given. A command whose JSON is large need not build it otherwise.
    bool wantsJson = false;
};

std::vector<std::unique_ptr<Command>> allCommands();

/// Opens the window on these paths, and gives the exit code.
int runWindow(const std::vector<std::string>& paths);

} // namespace shardscope
