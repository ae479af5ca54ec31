// The `checkpoint` subcommands that only read: show, verify and diff.

#include "app/checkpoint_command.h"
#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "io/checkpoint/reader.h"

#include <set>

namespace shardscope {
namespace {

using namespace checkpoint;

std::string headingOf(const Checkpoint& saved) {
    Bytes bytes = 0;
    for (const auto& [name, tensor] : saved.tensors)
        bytes += tensor.bytes();
    return fmt::format("{}: {}, {}, {}\n", saved.path.string(), nameOf(saved.format),
                       formatCount(std::ssize(saved.tensors), "tensor"), formatBytes(bytes));
}

class ShowCommand : public CheckpointCommand {
public:
    std::string name() const override { return "checkpoint show"; }
    std::string summary() const override { return "List a checkpoint's tensors and pieces, and check them"; }
    std::vector<Option> options() override {
        return withInput({{"--tensor", "Show this tensor alone, piece by piece", &m_tensor},
                          {"--quick", "Read no values: no checksums, and no check of replicas or for NaN", &m_quick}});
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        report.text = headingOf(saved);
        report.json = {{"format", nameOf(saved.format)}, {"tensor_count", saved.tensors.size()}};
        for (const auto& [key, value] : saved.additionInfo) {
            report.json["addition_info"][key] = value;
            report.text += fmt::format("{}: {}\n", key, value);
        }
        if (!m_tensor.empty()) {
            const SavedTensor only = *SS_TRY(saved.tensor(m_tensor));
            saved.tensors = {{only.name, only}};
        }
        report.findings = SS_TRY(check(saved, m_quick ? Depth::Regions : Depth::Values, progress));
        report.json["tensors"] = Json::object();
        TextTable table{.header = {"tensor", "type", "shape", "size", "stored by", "layout"}};
        std::string pieces;
        for (const auto& [name, tensor] : saved.tensors) {
            std::set<Rank> ranks;
            for (const Piece& piece : tensor.pieces)
                ranks.insert(piece.rank);
            table.rows.push_back(
                {name, std::string(nameOf(tensor.dtype)), formatShape(tensor.shape), formatBytes(tensor.bytes()),
                 formatRanks(std::vector(ranks.begin(), ranks.end())),
                 tensor.layout ? tensor.layout->text() : formatCount(std::ssize(tensor.pieces), "piece")});
            if (!isSharded(saved.format))
                table.rows.back().resize(4);
            if (wantsJson || !m_tensor.empty())
                report.json["tensors"][name] = SS_TRY(describe(tensor, isSharded(saved.format), pieces, progress));
        }
        table.header.resize(isSharded(saved.format) ? 6 : 4);
        report.text += "\n" + formatTable(table) + (m_tensor.empty() ? "" : "\n" + pieces);
        return {};
    }

    /// Also sets `text` to a table of the pieces.
    Result<Json> describe(const SavedTensor& tensor, bool sharded, std::string& text, Progress& progress) const {
        std::multimap<Rank, const Piece*> byRank;
        for (const Piece& piece : tensor.pieces)
            byRank.emplace(piece.rank, &piece);
        Json json = savedTensorJson(tensor), shards = Json::array();
        TextTable table{.header = {"rank", "region", "checksum"}};
        for (const auto& [rank, piece] : byRank) {
            Json shard = {{"rank", rank}, {"region", regionJson(piece->region)}};
            std::string region = formatRegion(piece->region);
            if (piece->flatRange) {
                shard["flat_range"] = {piece->flatRange->start, piece->flatRange->end};
                region += fmt::format(", elements {}:{}", piece->flatRange->start, piece->flatRange->end);
            }
            std::string sum(kUnknownText);
            if (!m_quick) {
                const double checksum = SS_TRY(checksumOf(tensor, *piece, progress));
                (sharded ? shard : json)["checksum"] = checksumJson(checksum);
                sum = fmt::format("{}", checksum);
            }
            table.rows.push_back({std::to_string(rank), region, sum});
            shards.push_back(std::move(shard));
        }
        if (tensor.layout) {
            json["mesh"] = meshJson(tensor.layout->mesh);
            json["dims_mapping"] = tensor.layout->mapping(tensor.shape.size());
        }
        if (sharded)
            json["shards"] = std::move(shards);
        text = formatTable(table);
        return json;
    }

    std::string m_tensor;
    bool m_quick = false;
};

/// `verify` checks a checkpoint, and compares it with another if there is one. `diff` only compares.
class ComparingCommand : public CheckpointCommand {
public:
    explicit ComparingCommand(bool verifies) : m_verifies(verifies) {}

    std::string name() const override { return m_verifies ? "checkpoint verify" : "checkpoint diff"; }
    std::string summary() const override {
        return m_verifies ? "Check that a checkpoint is whole and sound, and that it equals another"
                          : "Compare two checkpoints by position, whatever their layouts";
    }
    std::vector<Option> options() override {
        return withInput(
            {{"other", "The checkpoint to compare with", &m_other, !m_verifies},
             {"--tolerance", "The largest difference that counts as none; else bit for bit", &m_tolerance}});
    }

private:
    Result<void> use(Checkpoint& saved, Report& report, Progress& progress) override {
        if (m_tolerance && !(*m_tolerance >= 0))
            return fail("--tolerance must be 0 or more");
        report.text = headingOf(saved);
        report.json["tensor_count"] = saved.tensors.size();
        // Only the first of replicas is compared, so equality says nothing of the others unless they are checked too.
        report.findings = SS_TRY(check(saved, m_verifies ? Depth::Values : Depth::Replicas, progress));
        if (firstError(report.findings) == nullptr && m_verifies)
            report.text += "Every element is stored, all replicas agree, and no value is NaN.\n";
        if (m_other.empty())
            return {};

        const Checkpoint other = SS_TRY(readCheckpoint(m_other));
        for (Finding finding : SS_TRY(check(other, Depth::Replicas, progress))) {
            finding.message = fmt::format("In {}: {}", m_other, finding.message);
            report.findings.push_back(std::move(finding));
        }
        const Comparison comparison = SS_TRY(compare(saved, other, m_tolerance, progress));
        append(report.findings, comparison.findings);
        report.json["equal"] = firstError(comparison.findings) == nullptr;
        report.json["equal_tensors"] = comparison.equalTensors;
        report.json["differences"] = Json::array();
        for (const Difference& difference : comparison.differences)
            report.json["differences"].push_back({{"tensor", difference.tensor},
                                                  {"count", difference.count},
                                                  {"position", difference.position},
                                                  {"values", {difference.left, difference.right}},
                                                  {"largest", difference.largest}});
        report.text += headingOf(other) + fmt::format("Equal: {} of {}.\n", formatCount(comparison.equalTensors),
                                                      formatCount(std::ssize(saved.tensors), "tensor"));
        return {};
    }

    bool m_verifies;
    std::string m_other;
    std::optional<double> m_tolerance;
};

} // namespace

std::unique_ptr<Command> makeCheckpointShowCommand() {
    return std::make_unique<ShowCommand>();
}
std::unique_ptr<Command> makeCheckpointVerifyCommand() {
    return std::make_unique<ComparingCommand>(true);
}
std::unique_ptr<Command> makeCheckpointDiffCommand() {
    return std::make_unique<ComparingCommand>(false);
}

} // namespace shardscope
