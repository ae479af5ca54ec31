#pragma once

// A scenario's `data`: files of samples, cut into batches of a program's inputs.

#include "io/ps_data.h"
#include "io/yaml_field.h"
#include "ir/program.h"
#include "ps/samples.h"

namespace shardscope {

/// An input of the program, and the slot that fills it.
struct DataColumn {
    Variable variable;
    /// An index into the layout's slots.
    std::size_t slot = 0;
};

struct DataSpec {
    std::vector<std::filesystem::path> files;
    DataLayout layout;
    std::vector<DataColumn> columns;
    int batchSize = 1;
    /// Of the `data` key.
    Location where;
};

/// Reads `{files, slots, batch_size, format, hash_size}`. Paths are relative to `folder`, and may be folders.
Result<DataSpec> readDataSpec(const YamlField& data, const std::filesystem::path& folder, const Program& program);

/// The same as a job's source of batches. A trainer that gets no file is an error when its stream is opened.
Result<std::shared_ptr<const ps::SampleSource>>
readSampleSource(const YamlField& data, const std::filesystem::path& folder, const Program& program);

/// As in Fleet, each trainer takes a run of the files, and the first ones take one more. It may be empty.
std::vector<std::filesystem::path> filesOfTrainer(const DataSpec& spec, int trainer, int trainers);

/// Streams batches. A file's last batch may be short. A slot that a line lacks is filled with zeros, as PaddleRec does.
class BatchReader : public ps::SampleStream {
public:
    BatchReader(std::vector<std::filesystem::path> files, const DataSpec& spec);

    /// Nothing after the last.
    Result<std::optional<NamedTensors>> next() override;

private:
    std::vector<DataColumn> m_columns;
    int m_batchSize;
    SampleReader m_samples;
    /// The reader stands on a sample that no batch has taken.
    bool m_holding = false;
};

} // namespace shardscope
