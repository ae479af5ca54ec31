#include "base/text.h"
#include "base/units.h"
#include "io/files.h"
#include "io/program_writer.h"
#include "io/sketch_writer.h"
#include "ops/communication.h"
#include "workspace/forks.h"
#include "workspace/shrinker.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace shardscope {
namespace {

std::string withoutDigits(std::string text) {
    std::erase_if(text, [](char c) { return c >= '0' && c <= '9'; });
    return text;
}

std::string originsInWords(const Shrunk& shrunk) {
    const bool told =
        std::ssize(shrunk.originalRanks) == shrunk.after.processes && shrunk.after.processes < shrunk.before.processes;
    return told ? fmt::format(" What is left was {}.", describeRanks(shrunk.originalRanks)) : "";
}

/// Of each main program and each startup. Some are empty.
std::vector<std::filesystem::path*> filesOf(Scenario& scenario) {
    std::vector<std::filesystem::path*> files;
    for (ProgramSource* source : sourcesOf(scenario))
        files.insert(files.end(), {&source->file, &source->startup});
    return files;
}

/// Neighbours that say the same become one range.
void mergeAlikeRanks(std::vector<RankEntry>& entries) {
    std::vector<RankEntry> merged;
    for (RankEntry& entry : entries) {
        const RankEntry* last = merged.empty() ? nullptr : &merged.back();
        if (last != nullptr && last->program.file == entry.program.file &&
            last->program.sketch == entry.program.sketch && last->program.startup == entry.program.startup &&
            last->groups == entry.groups && last->groupOrder == entry.groupOrder && last->stage == entry.stage)
            merged.back().last = entry.last;
        else
            merged.push_back(std::move(entry));
    }
    entries = std::move(merged);
}

} // namespace

ScratchPrograms::~ScratchPrograms() {
    std::error_code ignored;
    if (!m_folder.empty())
        remove_all(m_folder, ignored);
}

Result<std::filesystem::path> ScratchPrograms::store(const std::string& bytes) {
    std::error_code error;
    if (m_folder.empty()) {
        std::string name = (std::filesystem::temp_directory_path(error) / "shardscope-shrink-XXXXXX").string();
        if (mkdtemp(name.data()) == nullptr)
            return fail(Location{name}, "this temporary folder cannot be made");
        m_folder = name;
    }
    std::filesystem::path file =
        m_folder / fmt::format("{:016x}-{}.pdmodel", std::hash<std::string>()(bytes), bytes.size());
    if (!exists(file, error))
        SS_TRY(writeFile(file, bytes));
    return file;
}

std::vector<ProgramSource*> sourcesOf(Scenario& scenario) {
    std::vector<ProgramSource*> sources;
    if (scenario.program)
        sources.push_back(&*scenario.program);
    for (RankEntry& entry : scenario.ranks)
        sources.push_back(&entry.program);
    if (scenario.oneDevice)
        sources.push_back(&*scenario.oneDevice);
    return sources;
}

JobSize sizeOf(const Workspace& workspace) {
    JobSize size{.steps = workspace.job ? workspace.job->steps : 0};
    if (!workspace.recording)
        return size;
    const Recording& recording = *workspace.recording;
    size.processes = std::ssize(recording.processes);
    std::map<std::int32_t, std::int64_t> elements;
    for (ProcessId process = 0; process < size.processes; ++process) {
        const std::int32_t index = recording.processes[process].program;
        if (index < 0)
            continue;
        const Program& program = *recording.programs[index];
        const auto [entry, added] = elements.try_emplace(index);
        for (const Variable& variable : added ? program.variables() : std::span<const Variable>())
            if (variable.feed || variable.persistable)
                if (const auto version = recording.values->peek(process, variable.name, kNever))
                    entry->second += std::max<std::int64_t>(version->value.tensor().count(), 0);
        size.ops += program.opCount();
        size.elements += entry->second;
    }
    return size;
}

std::string describe(const JobSize& size, bool allRanks) {
    return fmt::format(
        "{}, {}, {} and {}",
        allRanks ? formatCount(size.processes, "rank") : formatCount(size.processes, "process", "processes"),
        formatCount(size.steps, "step"), formatCount(size.ops, "op"), formatCount(size.elements, "element"));
}

Shrinker::Shrinker(WorkspacePtr workspace, const Finding& finding, int tries, Progress& progress)
    : m_progress(progress), m_quiet(progress.stopToken()), m_programs(m_quiet),
      m_mostTries(tries), m_best{.workspace = std::move(workspace),
                                 .finding = finding,
                                 .scratch = std::make_shared<ScratchPrograms>()},
      m_signature(signatureOf(finding, open())), m_culprits(open().culprits) {
    m_best.before = sizeOf(open());
    m_best.originalRanks.resize(open().job->ranks.size());
    std::iota(m_best.originalRanks.begin(), m_best.originalRanks.end(), 0);
}

std::string Shrinker::signatureOf(const Finding& found, const Workspace& workspace) const {
    std::string signature = found.code + "\n" + withoutDigits(found.fix) + "\n";
    const bool failedOp = found.code == "op_failed" || found.code == "bad_group";
    if (const std::size_t cause = found.message.find(": "); failedOp && cause != std::string::npos)
        signature += withoutDigits(found.message.substr(cause));
    if (!failedOp && found.code != "hang" && found.code != "collective_mismatch")
        return signature + found.place.variable;
    if (const std::optional<SelectedOp> op = locate(workspace, found.place).selection.op;
        op && found.place.op.valid()) {
        const auto comm = communicationOf(op->op());
        signature += comm ? nameOf(comm->kind) : op->op().shortType();
    }
    return signature;
}

bool Shrinker::attempt(Scenario candidate, std::span<const Rank> kept) {
    mergeAlikeRanks(candidate.ranks);
    // What is run is what would be saved, and it is read back as such.
    const std::filesystem::path file = candidate.file.empty() ? "scenario.yaml" : candidate.file;
    std::error_code ignored;
    const std::string text = writeScenario(candidate, absolute(file, ignored).lexically_normal().parent_path());
    if (exhausted() || !m_tried.insert(text).second)
        return false;
    Result<Scenario> parsed = parseScenario(text, file);
    if (!parsed)
        return false;
    parsed->file = candidate.file;
    for (std::size_t i = 0; i < filesOf(*parsed).size() && i < filesOf(candidate).size(); ++i)
        *filesOf(*parsed)[i] = *filesOf(candidate)[i];
    ++m_best.tries;
    const Result<WorkspacePtr> opened = openScenario(*parsed, {.valueBudget = open().options.valueBudget}, m_quiet);
    if (!opened || !(*opened)->run)
        return false;

    std::vector<Rank> original = m_best.originalRanks;
    if (!kept.empty() && !original.empty()) {
        original.clear();
        for (const Rank rank : kept)
            original.push_back(m_best.originalRanks[rank]);
    }
    if (original.size() != (*opened)->job->ranks.size())
        original.clear();
    const auto wasCulprit = [&](Rank rank) {
        return rank >= std::ssize(original) || std::ranges::binary_search(m_culprits, original[rank]);
    };
    // Where two ranks are left to disagree, both count as culprits.
    const bool blamesTheSame = finding().code == "collective_mismatch"
                                   ? std::ranges::any_of((*opened)->culprits, wasCulprit)
                                   : std::ranges::all_of((*opened)->culprits, wasCulprit);
    const auto same = std::ranges::find_if((*opened)->findings, [&](const Finding& other) {
        return other.code == finding().code && (m_signature.empty() || signatureOf(other, **opened) == m_signature);
    });
    if (same == (*opened)->findings.end() || !blamesTheSame)
        return false;
    m_best.finding = *same;
    m_best.workspace = *opened;
    m_best.originalRanks = std::move(original);
    m_progress.begin("Shrinking: " + describe(sizeOf(open()), !scenario().keys.contains("ps")));
    return true;
}

ProgramPtr Shrinker::load(const ProgramSource& source) {
    ProgramPtr program = read(source);
    return program && program->format != ProgramFormat::PirJson && program->format != ProgramFormat::PirPrinted
               ? program
               : nullptr;
}

bool Shrinker::store(const Program& program, ProgramSource& source) {
    if (program.format == ProgramFormat::Sketch) {
        source.file.clear();
        source.sketch = writeSketch(program);
        return true;
    }
    const auto file =
        encodeProgramDesc(program).and_then([&](const std::string& bytes) { return m_best.scratch->store(bytes); });
    if (file)
        source.file = *file;
    return file.has_value();
}

/// Makes the scenario say all that the options did, and gives a sketch's unnamed values names that outlive the removal
/// of ops.
void Shrinker::nameTemporaries() {
    Scenario plain = scenario();
    const OpenOptions options = open().options;
    plain.about.clear();
    plain.steps = open().job->steps;
    plain.corrected = plain.corrected || options.corrected;
    plain.fidelity = options.fidelity ? options.fidelity : plain.fidelity;
    plain.cluster = options.cluster.empty() ? plain.cluster : options.cluster;
    for (ProgramSource* source : sourcesOf(plain))
        if (const ProgramPtr program = load(*source); program && program->format == ProgramFormat::Sketch)
            store(*program, *source);
    attemptRenamed(std::move(plain));
}

bool Shrinker::attemptRenamed(Scenario candidate) {
    if (finding().place.variable.starts_with('%'))
        m_signature.clear();
    const bool kept = attempt(std::move(candidate));
    m_signature = signatureOf(finding(), open());
    return kept;
}

Result<Shrunk> Shrinker::run() {
    m_progress.begin("Shrinking");
    nameTemporaries();
    // Cheap runs first: a hang loses its computation, and any other job its steps.
    if (!distilCalls(*this)) {
        shrinkSettings(*this);
        distilCalls(*this);
    }
    for (bool changed = true; changed && !exhausted();) {
        changed = false;
        for (const auto reduce : {shrinkSettings, shrinkMeshes, shrinkRanks, sketchPir, shrinkOps, distilCalls,
                                  cutComputations, shrinkLengths})
            changed = reduce(*this) || changed;
    }
    if (m_progress.stopRequested())
        return cancelled();
    m_best.minimal = !exhausted();
    m_best.after = sizeOf(open());
    return std::move(m_best);
}

Scenario Shrunk::scenario() const {
    Scenario small = workspace->scenario.value_or(Scenario());
    small.title = fmt::format("The least that keeps '{}'", finding.code);
    small.about = fmt::format("It had {}.{}", describe(before, !small.keys.contains("ps")), originsInWords(*this));
    return small;
}

TextTable shrinkTable(const Shrunk& shrunk) {
    TextTable table{{"", "before", "after"}};
    const std::pair<const char*, std::int64_t JobSize::*> figures[] = {
        {shrunk.scenario().keys.contains("ps") ? "processes" : "ranks", &JobSize::processes},
        {"steps", &JobSize::steps},
        {"ops", &JobSize::ops},
        {"elements", &JobSize::elements}};
    for (const auto& [name, figure] : figures)
        table.rows.push_back({name, formatCount(shrunk.before.*figure), formatCount(shrunk.after.*figure)});
    return table;
}

std::string verdictOf(const Shrunk& shrunk) {
    return (shrunk.minimal
                ? fmt::format("After {}, no reduction is left that keeps the finding.",
                              formatCount(shrunk.tries, "run"))
                : fmt::format("It stopped at its limit of {}, and more may go.", formatCount(shrunk.tries, "run"))) +
           originsInWords(shrunk);
}

bool Shrunk::needsSaving() const {
    Scenario small = scenario();
    return std::ranges::any_of(filesOf(small), [&](const std::filesystem::path* one) { return scratch->holds(*one); });
}

Result<Shrunk> shrinkJob(const WorkspacePtr& workspace, const ShrinkOptions& options, Progress& progress) {
    if (!workspace->scenario || !workspace->run || !workspace->job)
        return fail("only a job that is simulated from a scenario or from programs can be shrunk");
    const std::vector<Finding>& findings = workspace->findings;
    const auto kept = std::ranges::find_if(findings, [&](const Finding& finding) {
        return options.finding.empty() ? finding.severity == Severity::Error : finding.code == options.finding;
    });
    if (kept != findings.end())
        return Shrinker(workspace, *kept, options.tries, progress).run();
    std::vector<std::string> codes;
    for (const Finding& finding : findings)
        if (std::ranges::count(codes, finding.code) == 0)
            codes.push_back(finding.code);
    return fail("the job has no {} to keep{}", options.finding.empty() ? "error" : "finding '" + options.finding + "'",
                codes.empty() ? "" : "; its findings are " + listInWords(codes));
}

Result<std::vector<std::filesystem::path>> saveShrunk(const Shrunk& shrunk, const std::filesystem::path& file) {
    Scenario scenario = shrunk.scenario();
    std::error_code ignored;
    if (equivalent(scenario.file, file, ignored))
        return fail(Location{file.string()}, "this is the job's own scenario; choose another file");

    std::vector<std::filesystem::path> written = {file};
    std::map<std::filesystem::path, std::filesystem::path> copies;
    for (std::filesystem::path* program : filesOf(scenario)) {
        if (!shrunk.scratch->holds(*program))
            continue;
        const std::string name = fmt::format("{}.{}.pdmodel", file.stem().string(), copies.size());
        const auto [copy, added] = copies.try_emplace(*program, file.parent_path() / name);
        if (added) {
            SS_TRY(writeFile(copy->second, SS_TRY(readFile(*program))));
            written.push_back(copy->second);
        }
        *program = copy->second;
    }
    SS_TRY(saveAsNewScenario(scenario, file));
    return written;
}

} // namespace shardscope
