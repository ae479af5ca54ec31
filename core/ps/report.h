#pragma once

#include "ps/plan.h"
#include "ps/wire.h"
#include "recording/recording.h"

#include <span>

namespace shardscope {
namespace ps {

/// An index into `PsReport::messages`.
using MessageId = std::uint32_t;

/// What a message carries.
struct Rows {
    /// Sorted and distinct; none for a dense table.
    std::vector<Key> keys;
    /// For each key of a sparse pull or push, how many ids were merged into it; of a load, the length of its row.
    std::vector<std::uint32_t> counts;
    /// `width` floats for each key, or a dense slice. A sparse pull keeps none: see `pulledRow`.
    Floats values;
    std::size_t width = 0;
    /// What the gradients of a sparse push were multiplied by, added up over its batches.
    float samples = 0;

    std::span<const float> row(std::size_t index) const { return std::span(values).subspan(index * width, width); }
};

/// One request to one server, with its reply. A time that never came is `kNever`.
struct Exchange {
    Command command = Command::Barrier;
    int table = 0;
    /// The process that asked; trainers are the first processes. -1 for what a server does by itself.
    ProcessId worker = -1;
    int server = 0;
    /// The latest step that went into it, from 0; -1 in the startup.
    int step = -1;
    /// How many batches' gradients a push sums.
    int batches = 0;
    /// Keys before and after merging.
    std::int64_t ids = 0;
    std::int64_t keys = 0;
    WireSize request;
    WireSize reply;
    Moment sent = kNever;
    Moment arrived = kNever;
    /// It waits in the server's queue until `serving`, and has its effect at `served`.
    Moment serving = kNever;
    Moment served = kNever;
    Moment replied = kNever;
    /// For a push: when its oldest batch read its weights, and how many pushes the server has applied to the table
    /// since. Otherwise -1.
    Moment basedOn = -1;
    int staleness = -1;
    /// For a save, its mode; for a barrier, its Meeting; for a date, the days that decay.
    int mode = 0;
    /// Null if it has none, or if it came after `PsReport::detailUntil`. A GEO fetch has those of its reply.
    std::shared_ptr<const Rows> rows;
};

/// Some consecutive floats of a row, under Paddle's name for them.
struct RowField {
    std::string name;
    std::size_t offset = 0;
    std::size_t count = 1;
};

struct StoredRow {
    Key key = 0;
    /// As `storedFields` names them. A short row ends before its embedx fields.
    Floats values;
};

struct KeyEvent {
    enum class Kind : std::uint8_t {
        Pulled,
        Created,
        /// The row got its embedx part.
        Extended,
        Updated,
        /// A push that changed nothing, since the key was not admitted.
        Refused,
        Saved,
        Loaded,
        Decayed,
        Evicted,
        /// Its server restarted.
        Lost
    };

    Kind kind = Kind::Pulled;
    Moment time = 0;
    MessageId message = 0;
    /// Empty where there is no row.
    Floats before;
    Floats after;
    /// What was pushed, as `pushedFields` names it; or pulled, as `pulledFields` does.
    Floats carried;
    /// How many ids were merged.
    std::uint32_t count = 0;
    /// For a push: the updates of this row since its oldest batch read it. Otherwise -1.
    int staleness = -1;
    /// The rule with its numbers, in sentences.
    std::string why;
};

/// "created".
std::string_view nameOf(KeyEvent::Kind kind);

struct KeyTraffic {
    Key key = 0;
    int server = 0;
    /// As its last push said.
    std::optional<int> slot;
    /// Its occurrences in batches, and their share of the table's.
    std::int64_t ids = 0;
    double share = 0;
    /// The messages that had it.
    std::int64_t pulls = 0;
    std::int64_t pushes = 0;
    /// The mean over its pushes; negative if it had none.
    double staleness = -1;
};

struct Point {
    Moment time = 0;
    int step = 0;
    double value = 0;
};

struct Series {
    /// Each is -1 where it does not apply.
    ProcessId worker = -1;
    int server = -1;
    int table = -1;
    /// By time.
    std::vector<Point> points;
};

struct TableSpecs;

} // namespace ps

/// The table traffic of a run. The messages are also the tables' log: a row at any moment follows from those before.
struct PsReport {
    std::shared_ptr<const ps::Plan> plan;
    /// The processes are the workers and then the servers. Workers are the trainers, and then any heter workers.
    int workers = 0;
    int servers = 0;
    /// By time sent. Each request and reply is a Flow of the recording, whose `detail` is the index here.
    std::vector<ps::Exchange> messages;
    /// Messages that are sent later keep no keys, so rows and lives are known only until then.
    Moment detailUntil = kNever;

    /// The variable that `loss` follows, or "" if the program has no loss.
    std::string lossName;
    /// For each trainer: a point for each batch of each thread.
    std::vector<ps::Series> loss;
    /// For each worker and table: a point for each push, with its largest staleness over the servers.
    std::vector<ps::Series> staleness;
    /// For each GEO trainer and table: at each exchange, the norm of what it has learnt and the servers lack.
    std::vector<ps::Series> drift;
    /// For each server and table with keys: its rows, at each change.
    std::vector<ps::Series> growth;

    /// For the queries below: the accessors, and by server the messages in the order served.
    std::shared_ptr<const ps::TableSpecs> specs;
    std::vector<std::vector<ps::MessageId>> servedOrder;

    ProcessId processOf(int server) const { return workers + server; }
};

namespace ps {

// These take the id of a table with keys: a sparse or a GEO one.

std::vector<RowField> storedFields(const PsReport& report, int table);
std::vector<RowField> pushedFields(const PsReport& report, int table);
std::vector<RowField> pulledFields(const PsReport& report, int table);
int serverOf(const PsReport& report, int table, Key key);
/// Counted over all servers for a sparse table; within its server for a GEO one.
int shardOf(const PsReport& report, int table, Key key);
/// The shards of a server, from the first up to the second.
std::pair<int, int> shardsOf(const PsReport& report, int table, int server);

std::int64_t rowCountAt(const PsReport& report, int table, int server, Moment moment);
/// Sorted. It reads all of the server's pushes, so keep the answer.
std::vector<Key> keysAt(const PsReport& report, int table, int server, Moment moment);
/// The rows of these keys, in their order; one that does not exist has no values. Ask for those on screen.
std::vector<StoredRow> rowsAt(const PsReport& report, int table, std::span<const Key> keys, Moment moment);
/// What the reply to a sparse pull had for a key.
Floats pulledRow(const PsReport& report, MessageId message, Key key);
/// By time.
std::vector<KeyEvent> lifeOf(const PsReport& report, int table, Key key);
/// The keys that occur most in what was served until `moment`, the most frequent first. It reads every message.
std::vector<KeyTraffic> topKeys(const PsReport& report, int table, std::size_t count, Moment moment = kNever);

} // namespace ps
} // namespace shardscope
