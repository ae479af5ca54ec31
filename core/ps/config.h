#pragma once

#include "base/finding.h"
#include "ir/attribute.h"

#include <map>

namespace shardscope::ps {

enum class Mode : std::uint8_t { Sync, HalfAsync, Async, Geo };

/// As a scenario spells it: "half_async".
std::string_view nameOf(Mode mode);

enum class Source : std::uint8_t {
    /// The user wrote it.
    Given,
    /// Paddle's Python fills it in, and so it stands in the protos.
    Filled,
    /// Nobody sets it, so the protos leave it out and the server uses its own.
    Unset
};

struct Setting {
    /// The path of a field: "accessor.embed_sgd_param.name". An item of a repeated message is a number in the path.
    std::string key;
    AttributeValue value;
    Source source = Source::Given;
    /// Where a value that was not given comes from: "the embedding's width + 2".
    std::string why;
    Location where;
};

/// Fields under Paddle's names, in the order in which they were set. Each knows whether it is a default.
class Settings {
public:
    const Setting* find(std::string_view key) const;
    /// These give "" or 0 for a key that is absent.
    std::string text(std::string_view key) const;
    double number(std::string_view key) const;
    std::int64_t integer(std::string_view key) const { return static_cast<std::int64_t>(number(key)); }

    /// Adds it, or replaces the one with its key.
    void set(Setting setting);
    /// Applies a default, unless the key has a value.
    void fill(const std::string& key, AttributeValue value, std::string why = "default",
              Source source = Source::Filled);

    const std::vector<Setting>& all() const { return m_items; }

private:
    std::vector<Setting> m_items;
};

/// One of the strategy's table configurations, in whichever spelling it was written.
struct TableConfig {
    std::string name;
    Settings settings;
    Location where;
};

/// What a job says beside its programs.
struct Config {
    /// What was asked for. `kSteps` above 0 turns async into GEO, as in Paddle.
    Mode mode = Mode::Async;
    std::int64_t kSteps = 0;
    int trainers = 1;
    int servers = 1;
    bool gpu = false;
    bool adamD2Sum = false;
    std::vector<std::string> localSparse;
    std::vector<std::string> remoteSparse;
    std::vector<TableConfig> tables;
    /// `fs_client_param`, which goes into the protos as it is.
    Settings fileSystem;
    /// `CPU_NUM`, and the `FLAGS_communicator_` and `FLAGS_pserver_` variables.
    std::map<std::string, std::int64_t> environment;
    /// The class of the learning-rate scheduler, if there is one.
    std::string scheduler;
    /// Its arguments, under the names of its constructor. Those of a scheduler within it follow "learning_rate.".
    Settings schedule;
    /// Fields that Paddle accepts and never reads, each with the reason as its `why`.
    std::vector<Setting> ignored;
    Location where;
    /// The workers of each stage after the first, which has the trainers. A federated job has one such stage: party B.
    std::vector<int> heterWorkers;
    bool federated = false;
    int microBatches = 1;
    /// Flags that Paddle may read and a run does not, each with any likely spelling as its `why`.
    std::vector<Setting> unmodelled;

    /// A heter or federated job, whose program is cut into stages.
    bool isSplit() const { return !heterWorkers.empty(); }
};

/// The flags that a trainer's communicator gets, without their "communicator_" prefix.
Settings communicatorFlags(const Config& config, Mode mode);

/// The `FLAGS_pserver_` variables that are modelled, without their prefix; and one's value or default.
std::vector<std::string> serverFlagNames();
std::int64_t serverFlag(const Config& config, std::string_view name);

} // namespace shardscope::ps
