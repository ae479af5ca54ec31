#include "io/files.h"
#include "io/yaml_writer.h"
#include "ps/report.h"
#include "tests/support/traces.h"
#include "tests/ui/jobs.h"
#include "workspace/checkpoint_report.h"
#include "workspace/forks.h"
#include "workspace/saved.h"
#include "workspace/tables_report.h"

#include <random>

namespace shardscope {
using namespace test;
namespace fs = std::filesystem;

class SavedWorkspaceTest : public QObject {
    Q_OBJECT

    Scratch m_cache;
    Progress m_progress;

    WorkspacePtr open(const fs::path& path) { return must(openWorkspace({path}, {}, m_progress)); }
    std::string refusal(const fs::path& path) { return errorOf(openWorkspace({path}, {}, m_progress)); }
    fs::path save(const WorkspacePtr& workspace, const fs::path& file) {
        must(saveWorkspace(*workspace, viewOf(*workspace), file, m_progress));
        return file;
    }
    static std::string changesOf(const WorkspacePtr& workspace) {
        std::string codes;
        for (const Finding& change : workspace->saved->changes)
            codes += change.code + ' ';
        return codes;
    }
    static fs::path jobIn(const Scratch& scratch, const std::string& padding) {
        scratch.write("job/machines.yaml", "preset: a100\n" + padding);
        return scratch.write("job/scenario.yaml", std::string(kSplitMatmul) + "cluster: machines.yaml\n");
    }

private slots:
    void initTestCase() { qputenv("XDG_CACHE_HOME", m_cache.path().c_str()); }

    void everyKindOfJobComesBackAtTheSamePlaces_data() {
        QTest::addColumn<QString>("sample");
        for (const char* name : {"how-a-gradient-is-summed", "both-send-first", "hot-server", "which-stage-limits",
                                 "which-rank-is-slow", "one-slow-link"})
            QTest::newRow(name) << name;
    }
    void everyKindOfJobComesBackAtTheSamePlaces() {
        QFETCH(QString, sample);
        const WorkspacePtr first = open(sourcePath("samples") / sample.toStdString());
        const Recording& recording = *first->recording;
        SavedView view = viewOf(*first);
        std::mt19937_64 random(7);
        for (int index = 0; index <= 40; ++index) {
            Bookmark bookmark{fmt::format("mark {}", index), recording.end * index / 40};
            const auto lane = static_cast<LaneId>(random() % recording.lanes.size());
            const auto depth = static_cast<int>(random() % recording.lanes[lane].tracks.size());
            if (const auto span = latestSpan(recording, lane, depth, bookmark.moment))
                bookmark.selection = selectionOf(recording, *span);
            if (!recording.flows.empty())
                bookmark.selection.flow = random() % recording.flows.size();
            if (!first->findings.empty())
                bookmark.selection.finding = random() % first->findings.size();
            bookmark.selection.key = random();
            view.marks.bookmarks.push_back(bookmark);
        }
        const Scratch scratch;
        must(saveWorkspace(*first, view, scratch.path("a"), m_progress));
        const WorkspacePtr second = open(scratch.path("a"));
        QCOMPARE(changesOf(second), "");
        QCOMPARE(second->saved->cursor, view.cursor);
        QCOMPARE(second->saved->marks.bookmarks.size(), view.marks.bookmarks.size());
        for (std::size_t index = 0; index < view.marks.bookmarks.size(); ++index) {
            Bookmark found = second->saved->marks.bookmarks[index];
            const Bookmark& wanted = view.marks.bookmarks[index];
            QCOMPARE(found.selection.op.has_value(), wanted.selection.op.has_value());
            if (found.selection.op) // the programs were read again
                found.selection.op->program = wanted.selection.op->program;
            QVERIFY2(found == wanted, wanted.name.c_str());
        }
    }

    void anyTextSurvives() {
        const std::vector<std::string> parts = {"\n", " ",  "\t", "\r", "#", ": ",   "---",  "null", "~",      "-",
                                                "\"", "\\", "'",  "|",  "a", "备注", "\x01", "...",  "\u00A0", "```"};
        std::mt19937 random(1);
        for (int round = 0; round < 2000; ++round) {
            std::string text;
            for (auto count = 1 + random() % 5; count > 0; --count)
                text += parts[random() % parts.size()];
            text += random() % 2 == 0 ? "\n" : "";
            const std::string yaml = YamlDraft().text("a", text).texts("b", std::vector{text}).flag("c", true).write();
            const YamlField root = must(parseYaml(yaml, yaml));
            QVERIFY2(textUnder(root, "a") == text && must(itemsUnder(root, "b"))[0].scalar == text, yaml.c_str());
        }
    }

    /// Never remake this file: every later release must open it as it is.
    void formatOneStillOpens() {
        const WorkspacePtr workspace = open(sourcePath("tests/workspace/data/format-1.shardscope"));
        const SavedView& view = *workspace->saved;
        const Recording& recording = *workspace->recording;
        QCOMPARE(workspace->title, "A split matmul");
        QCOMPARE(view.perspective, "debug");
        QCOMPARE(view.selection.process, 1);
        QCOMPARE(view.selection.variable, "y");
        QCOMPARE(view.selection.element, 5);
        const auto span = latestSpan(recording, recording.processes[1].lanes[0], 0, view.cursor);
        QCOMPARE(recording.sites[span->site].name, "add");
        QCOMPARE(phaseAt(recording.processes[1].steps, view.cursor)->step, 1);
        QCOMPARE(view.marks.notes, "Rank 1 is slow from step 2.\n第二步\n");
        QCOMPARE(view.marks.bookmarks.size(), 2U);
        QCOMPARE(view.marks.bookmarks[1].name, "The end");
        QCOMPARE(view.marks.bookmarks[1].moment, recording.end);
        QCOMPARE(view.marks.breakpoints.at(0).text, "op matmul on rank 1");
        QCOMPARE(view.marks.watches.at(0), "max(z)");
        QCOMPARE(interventionsOf(*workspace).faults.size(), 1U);
        QVERIFY(workspace->parent && interventionsOf(*workspace->parent).faults.empty());
    }

    void theCursorFollowsItsOpWhenTimesChange() {
        const Scratch scratch;
        const WorkspacePtr first = open(scratch.write("scenario.yaml", std::string(kSplitMatmul) + "cluster: a100\n"));
        const auto lastMatmul = [](const Recording& recording) {
            Span last;
            forEachSpan(recording, recording.processes[1].lanes[0], 0, 0, recording.end, [&](const Span& span) {
                last = recording.sites[span.site].name == "matmul" ? span : last;
                return true;
            });
            return last;
        };
        SavedView view = viewOf(*first);
        view.selection = selectionOf(*first->recording, lastMatmul(*first->recording));
        view.cursor = view.selection.span->end;
        must(saveWorkspace(*first, view, scratch.path("a"), m_progress));
        std::string text = must(readFile(scratch.path("a")));
        text.replace(text.find("a100"), 4, "v100");
        const WorkspacePtr second = open(scratch.write("a", text));
        VERIFY_CONTAINS(changesOf(second), "result_changed");
        QVERIFY(second->saved->cursor != view.cursor);
        QCOMPARE(second->saved->cursor, lastMatmul(*second->recording).end);
        QVERIFY(second->saved->selection.span == lastMatmul(*second->recording));
    }

    void smallInputsTravelInside() {
        const Scratch scratch, elsewhere;
        const fs::path file = save(open(jobIn(scratch, "")), scratch.path("a"));
        scratch.write("job/machines.yaml", "preset: v100\n");
        QCOMPARE(changesOf(open(file)), "input_changed ");
        const fs::path sent = elsewhere.write("a", must(readFile(file)));
        fs::remove_all(scratch.path("job"));
        QCOMPARE(changesOf(open(sent)), "");
        QCOMPARE(changesOf(open(save(open(sent), elsewhere.path("again")))), "");
    }

    void copiesServeAScenarioThatLooksOutOfItsFolder() {
        const Scratch scratch;
        const fs::path file = save(open(sourcePath("samples/server-restarts")), scratch.path("a"));
        const QString text = QString::fromStdString(must(readFile(file))).replace("\nfolder", "\nunknown_folder");
        const WorkspacePtr workspace = open(scratch.write("a", text.toStdString()));
        QVERIFY(workspace->scenario->file.string().starts_with(m_cache.path().string()));
        QCOMPARE(changesOf(workspace), "");
    }

    void largeInputsAreFoundOrNamed() {
        const Scratch scratch, elsewhere;
        const std::string padding = "#" + std::string(2 << 20, '-');
        const fs::path file = save(open(jobIn(scratch, padding)), scratch.path("a"));
        QVERIFY(file_size(file) < 4096);
        fs::rename(scratch.path("job"), elsewhere.path("job"));
        VERIFY_CONTAINS(refusal(file), "its input machines.yaml is no longer in");
        fs::rename(file, elsewhere.path("a"));
        QCOMPARE(changesOf(open(elsewhere.path("a"))), "");
        elsewhere.write("job/machines.yaml", "preset: v100\n" + padding);
        QCOMPARE(changesOf(open(elsewhere.path("a"))), "input_changed result_changed ");
    }

    void settingsWithoutAScenarioAreKept() {
        const Scratch traces, scratch;
        const WorkspacePtr trace =
            open(save(MadeUpJob().open(traces, {.clockOffsets = {{2, -1500}}}), scratch.path("a")));
        QCOMPARE(trace->trace->facts.clocks[2].offset, -1500);
        QCOMPARE(trace->trace->facts.clocks[2].basis, RankClock::Basis::Chosen);

        TablesRequest request = *tablesRequestOf({sourcePath("samples/hot-server/data")});
        request.servers = 7;
        request.mode = ps::Mode::Geo;
        const WorkspacePtr tables = open(save(must(openTables(request, m_progress)), scratch.path("b")));
        QCOMPARE(tables->tables->plan->config.servers, 7);
        QCOMPARE(tables->tables->plan->mode, ps::Mode::Geo);

        const WorkspacePtr saved = open(sourcePath("samples/checkpoint-to-four-ranks"));
        checkpoint::Target target = saved->checkpoint->target;
        target.wanted.pop_back();
        const WorkspacePtr edited = open(save(must(withCheckpointTarget(*saved, target, 0)), scratch.path("c")));
        QCOMPARE(edited->checkpoint->target.wanted.size(), target.wanted.size());
    }

    void badFilesAreRefusedWithTheirCause() {
        const Scratch scratch;
        const std::string good = must(readFile(sourcePath("tests/workspace/data/format-1.shardscope")));
        const std::tuple<std::string, std::string, const char*> cases[] = {
            {"shardscope_workspace: 1", "shardscope_workspace: 2\n}{", "a newer Shardscope saved this workspace"},
            {"complete: true", "", "cut short"},
            {"path: machines.yaml", "path: ../machines.yaml", "a path inside the job's folder"},
            {"base64: \"", "base64: \"AAAA", "the copy of machines.yaml is damaged"},
            {"element: 5", "element: five", "'element' must be a whole number"},
            {"steps: 3", "stpes: 3", "in its scenario, at line"}};
        for (const auto& [from, to, cause] : cases)
            VERIFY_CONTAINS(refusal(scratch.write("a", std::string(good).replace(good.find(from), from.size(), to))),
                            cause);
    }

    void itNeverReplacesAnInputNorIsTakenForOne() {
        const Scratch scratch;
        const WorkspacePtr workspace = open(jobIn(scratch, ""));
        for (const char* name : {"job/scenario.yaml", "job/machines.yaml"})
            VERIFY_CONTAINS(errorOf(saveWorkspace(*workspace, viewOf(*workspace), scratch.path(name), m_progress)),
                            "one of the job's own files");
        save(workspace, scratch.path("job/a.shardscope"));
        QVERIFY(open(scratch.path("job"))->saved == nullptr);
    }
};

SHARDSCOPE_TEST(SavedWorkspaceTest)

} // namespace shardscope

#include "saved_test.moc"
