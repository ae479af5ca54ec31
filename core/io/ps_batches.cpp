#include "io/ps_batches.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <future>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

Shape shapeOfSample(const Variable& variable) {
    const Shape shape = variable.shape.value_or(Shape{1});
    return {shape.begin() + 1, shape.end()};
}

/// One input's values in the batch that is being read.
struct BatchColumn {
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    std::vector<std::int64_t> offsets = {0};

    Result<void> add(const Variable& variable, const SlotValues& values) {
        const std::int64_t width = elementCount(shapeOfSample(variable));
        const std::int64_t given = std::ssize(values.ids) + std::ssize(values.reals), count = given > 0 ? given : width;
        if (variable.lodLevel > 0 ? count % width != 0 : count != width)
            return fail("it has {}, but the program takes {} at a time", formatCount(count, "value"), width);
        integers.insert(integers.end(), values.ids.begin(), values.ids.end());
        reals.insert(reals.end(), values.reals.begin(), values.reals.end());
        offsets.push_back(offsets.back() + count / width);
        if (isFloating(variable.dtype))
            reals.resize(offsets.back() * width);
        else
            integers.resize(offsets.back() * width);
        return {};
    }

    Tensor take(const Variable& variable) {
        Shape shape = shapeOfSample(variable);
        shape.insert(shape.begin(), offsets.back());
        const Tensor tensor = isFloating(variable.dtype) ? Tensor::of(variable.dtype, shape, std::move(reals))
                                                         : Tensor::of(variable.dtype, shape, std::move(integers));
        return variable.lodLevel > 0 ? tensor.withLod({offsets}) : tensor;
    }
};

Result<Variable> inputNamed(const std::string& name, const Location& where, const Program& program) {
    const VarId id = program.find(name);
    if (id == kNoVar)
        return fail(where, "the program has no variable '{}'", name);
    const Variable& variable = program.variable(id);
    if (!variable.shape || variable.shape->empty() || elementCount(shapeOfSample(variable)) < 1 ||
        variable.lodLevel > 1)
        return fail(where, "'{}' needs a batch axis, a fixed shape after it and at most one level of LoD", name);
    return variable;
}

std::optional<std::size_t> slotCalled(const DataLayout& layout, std::string_view name) {
    const auto found = std::ranges::find(layout.slotList, name, &DataSlot::name);
    return found == layout.slotList.end() ? std::nullopt : std::optional<std::size_t>(found - layout.slotList.begin());
}

/// The slot of the same name; else the only label for a label, the only dense slot for floats, or "7" for "C7".
std::optional<std::string> slotFor(const Variable& variable, const DataLayout& layout) {
    if (slotCalled(layout, variable.name))
        return variable.name;
    const auto only = [&](SlotRole role) -> std::optional<std::string> {
        if (std::ranges::count(layout.slotList, role, &DataSlot::role) != 1)
            return std::nullopt;
        return std::ranges::find(layout.slotList, role, &DataSlot::role)->name;
    };
    const std::string name = lowerCase(variable.name);
    if (name == "label" || name == "click" || name == "clk")
        return only(SlotRole::Label);
    if (isFloating(variable.dtype))
        return only(SlotRole::Dense);
    const std::string digits = name.substr(name.find_last_not_of("0123456789") + 1);
    return digits.empty() ? std::nullopt : std::optional(digits);
}

Result<void> bindSlot(const YamlField& field, bool mapped, std::size_t position, const Program& program,
                      DataSpec& spec) {
    DataLayout& layout = spec.layout;
    Variable variable = SS_TRY(inputNamed(mapped ? field.key : field.scalar, field.where, program));
    std::optional<std::size_t> slot;
    if (!mapped && layout.format == DataFormat::Counted) {
        slot = layout.slotList.size();
        layout.slotList.push_back({variable.name});
    } else if (!mapped && layout.format == DataFormat::Columns && !layout.hasHeader) {
        slot = position < layout.slotList.size() ? std::optional(position) : std::nullopt;
    } else if (const auto name = mapped ? std::optional(SS_TRY(field.text())) : slotFor(variable, layout)) {
        slot = slotCalled(layout, *name);
        // A rare slot may be missing from the first lines.
        const bool pairs = layout.format == DataFormat::SlotValue || layout.format == DataFormat::ValueSlot;
        if (!slot && pairs && parseKey(*name)) {
            slot = layout.slotList.size();
            layout.slotList.push_back({*name});
        }
    }
    if (!slot) {
        std::vector<std::string> names;
        for (const DataSlot& known : layout.slotList)
            names.push_back(known.name);
        return fail(field.where, "no slot of the data fits '{}'; it has {}. Write 'slots' as {{{}: SLOT, ...}}",
                    variable.name, listInWords(names), variable.name);
    }
    const SlotRole role = isFloating(variable.dtype) ? SlotRole::Dense : SlotRole::Ids;
    const bool wasDense = layout.slotList[*slot].role == SlotRole::Dense;
    if (wasDense != (role == SlotRole::Dense)) {
        const bool taken = std::ranges::count(spec.columns, *slot, &DataColumn::slot) > 0;
        if (taken || (layout.format == DataFormat::Criteo && *slot > 0))
            return fail(field.where, "slot '{}' holds {}, which '{}' does not take", layout.slotList[*slot].name,
                        wasDense ? "real numbers" : "ids", variable.name);
        layout.slotList[*slot].role = role;
    }
    spec.columns.push_back({std::move(variable), *slot});
    return {};
}

/// Reads the next batch on another thread while the last is trained on.
class ReadingAhead : public ps::SampleStream {
public:
    ReadingAhead(std::vector<fs::path> files, const DataSpec& spec) : m_reader(std::move(files), spec) {}

    Result<std::optional<NamedTensors>> next() override {
        Result<std::optional<NamedTensors>> batch = m_coming.valid() ? m_coming.get() : m_reader.next();
        if (batch && *batch)
            m_coming = std::async(std::launch::async | std::launch::deferred, [this] { return m_reader.next(); });
        return batch;
    }

private:
    BatchReader m_reader;
    /// It is last, so that it is waited for before the reader goes.
    std::future<Result<std::optional<NamedTensors>>> m_coming;
};

class FileSamples : public ps::SampleSource {
public:
    explicit FileSamples(DataSpec spec) : m_spec(std::move(spec)) {}

    Result<std::unique_ptr<ps::SampleStream>> open(int trainer, int trainers) const override {
        std::vector<fs::path> files = filesOfTrainer(m_spec, trainer, trainers);
        if (files.empty())
            return fail(m_spec.where, "trainer {} gets no sample; each needs a file of its own", trainer);
        // A thread costs more than it saves on a small batch.
        if (constexpr std::size_t kFewestCells = 4096; m_spec.batchSize * m_spec.columns.size() >= kFewestCells)
            return std::make_unique<ReadingAhead>(std::move(files), m_spec);
        return std::make_unique<BatchReader>(std::move(files), m_spec);
    }

private:
    DataSpec m_spec;
};

} // namespace

Result<std::shared_ptr<const ps::SampleSource>> readSampleSource(const YamlField& data, const fs::path& folder,
                                                                 const Program& program) {
    DataSpec spec = SS_TRY(readDataSpec(data, folder, program));
    return std::make_shared<const FileSamples>(std::move(spec));
}

Result<DataSpec> readDataSpec(const YamlField& data, const fs::path& folder, const Program& program) {
    SS_TRY(data.allowKeys({"files", "slots", "batch_size", "format", "hash_size"}));
    DataSpec spec{.where = data.keyPlace};
    spec.batchSize = SS_TRY(SS_TRY(data.require("batch_size"))->count(1));
    for (const std::string& path : SS_TRY(SS_TRY(data.require("files"))->texts()))
        for (fs::path& file : SS_TRY(listDataFiles(folder / path)))
            spec.files.push_back(std::move(file));
    if (spec.files.empty())
        return fail(data.keyPlace, "'files' is empty");

    const YamlField& slots = *SS_TRY(data.require("slots"));
    const bool mapped = slots.kind == YamlField::Kind::Mapping;
    const YamlField* format = data.find("format");
    const auto sized = std::ranges::find_if(spec.files, [](const fs::path& file) {
        std::error_code error;
        return fs::file_size(file, error) != 0;
    });
    const fs::path& first = sized == spec.files.end() ? spec.files.front() : *sized;
    spec.layout.format = format != nullptr ? static_cast<DataFormat>(SS_TRY(format->choice(dataFormatNames())))
                                           : SS_TRY(sniffDataFormat(first));
    if (mapped || spec.layout.format != DataFormat::Counted)
        spec.layout = SS_TRY(sniffData(first, spec.layout.format));
    if (const YamlField* size = data.find("hash_size"))
        spec.layout.hashSize = SS_TRY(size->integer(1, std::numeric_limits<std::int64_t>::max()));
    for (const YamlField& field : SS_TRY(mapped ? slots.entries() : slots.items()))
        SS_TRY(bindSlot(field, mapped, spec.columns.size(), program, spec));
    if (spec.columns.empty())
        return fail(data.keyPlace, "'slots' is empty");
    // A table may have further columns, such as a date.
    for (std::size_t slot = 0; spec.layout.format == DataFormat::Columns && slot < spec.layout.slotList.size(); ++slot)
        spec.layout.slotList[slot].unread = std::ranges::count(spec.columns, slot, &DataColumn::slot) == 0;
    return spec;
}

std::vector<fs::path> filesOfTrainer(const DataSpec& spec, int trainer, int trainers) {
    const auto start = [&](std::ptrdiff_t index) {
        return spec.files.begin() + index * (std::ssize(spec.files) / trainers) +
               std::min(index, std::ssize(spec.files) % trainers);
    };
    return {start(trainer), start(trainer + 1)};
}

BatchReader::BatchReader(std::vector<fs::path> files, const DataSpec& spec)
    : m_columns(spec.columns), m_batchSize(spec.batchSize), m_samples(std::move(files), spec.layout) {}

Result<std::optional<NamedTensors>> BatchReader::next() {
    std::vector<BatchColumn> batch(m_columns.size());
    int count = 0;
    for (std::size_t file = 0; count < m_batchSize; ++count) {
        m_holding = m_holding || SS_TRY(m_samples.next());
        if (!m_holding || (count > 0 && m_samples.fileIndex() != file))
            break;
        file = m_samples.fileIndex();
        m_holding = false;
        for (std::size_t index = 0; index < m_columns.size(); ++index) {
            const DataColumn& column = m_columns[index];
            if (const Result<void> added = batch[index].add(column.variable, m_samples.sample()[column.slot]); !added)
                return fail(m_samples.where(), "slot '{}': {}", m_samples.layout().slotList[column.slot].name,
                            added.error().message);
        }
    }
    if (count == 0)
        return std::nullopt;
    NamedTensors tensors;
    for (std::size_t index = 0; index < m_columns.size(); ++index)
        tensors[m_columns[index].variable.name] = batch[index].take(m_columns[index].variable);
    return tensors;
}

} // namespace shardscope
