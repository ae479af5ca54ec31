#pragma once

#include "ps/report.h"
#include "sim/actor.h"
#include "sim/run.h"

namespace shardscope {
class Engine;
}

namespace shardscope::ps {

class DenseStore;
class SparseStore;

/// The code of an error that is no fault of the input: the job itself fails, and a finding says why.
inline constexpr std::string_view kJobFailed = "job_failed";

/// A file that a server saved, as plain text.
struct SavedFile {
    std::string name;
    std::string text;
};
/// A saved folder's files by table id, each table's in name order.
using SavedTables = std::map<int, std::vector<SavedFile>>;
/// A corrected job saves dense Adam's powers in "powers_001". Among saved tables, those files have a key of their own.
inline constexpr std::string_view kPowersFolder = "powers_";
constexpr int powersKey(int table) {
    return -1 - table;
}

/// A server's slice of a dense table, from some moment on.
struct DenseVersion {
    Moment since = 0;
    /// A row for each weight. Null if there was no room to keep it, or if the job has no values.
    std::shared_ptr<const Rows> rows;
};
/// By table and server, in order of time.
using DenseHistory = std::map<std::pair<int, int>, std::vector<DenseVersion>>;

enum class Meeting : std::uint8_t {
    /// Between a flush and what follows it. Workers that are at `End` are not waited for.
    Plain,
    /// Sync mode's two barriers. The first steps the dense tables.
    Sync,
    AfterPull,
    /// Lets the workers go one at a time, each when the one before has come to `Plain`.
    Turn,
    /// The worker has no more data.
    End
};

/// A request, or its reply.
struct Packet final : Payload {
    Command command = Command::Barrier;
    int table = 0;
    std::shared_ptr<const Rows> rows;
    Meeting meeting = Meeting::Plain;
    /// For a save: where and how. For a load: what.
    std::string path;
    int mode = 0;
    std::shared_ptr<const SavedTables> saved;
    /// For a GEO table, a load takes the whole of it.
    Tensor whole;
    /// A count of rows or batches, a cache threshold or a day; and, in a table's statistics, its full rows.
    double number = 0;
    std::int64_t fullRows = 0;
    /// What a save wrote. They count only once every server has answered.
    std::vector<SavedFile> files;
    std::optional<Error> error;
    /// These pair a reply with its request.
    MessageId id = 0;
    std::uint32_t ticket = 0;
    std::size_t place = 0;
};
using PacketPtr = std::shared_ptr<const Packet>;

/// A table with keys after the last step.
struct TableRows {
    std::string name;
    int table = 0;
    std::vector<std::shared_ptr<const SparseStore>> byServer;

    std::int64_t count() const;
};

/// The servers of one run, and what they share with their clients. The workers must be the engine's first processes.
///
///     Service service = SS_TRY(Service::make(plan, job, recording));
///     ... add the workers' actors, each with a Client ...
///     service.addServers(engine);
///     engine.run();
///     Service::Results results = service.finish(engine);
class Service {
public:
    struct Results {
        std::shared_ptr<PsReport> report;
        /// The servers' dense values.
        NamedTensors parameters;
        std::vector<TableRows> tables;
        DenseHistory dense;
        /// About the tables and the servers: defects that were met, hot and idle servers, barriers.
        std::vector<Finding> findings;
    };

    /// It reads the job's cluster and seed, and from its `parameters` the first rows of any sparse table, given
    /// whole. It adds its sites to `recording`. `job` must outlive it.
    static Result<Service> make(std::shared_ptr<const Plan> plan, const Job& job, Recording& recording);
    void addServers(Engine& engine);
    Results finish(Engine& engine);

    const Plan& plan() const { return *m_report->plan; }
    const Job& job() const { return *m_job; }
    const TableSpecs& specs() const { return *m_report->specs; }
    int workers() const { return m_report->workers; }
    int servers() const { return m_report->servers; }
    /// Open for writing until `finish`.
    PsReport& report() { return *m_report; }
    SiteId siteOf(Command command, int table) const;
    const Link& link() const;
    const SendContext& contextOf(int table) const;
    /// A dense table's parameters, as the one-device program declares them.
    std::vector<const Variable*> variablesOf(int table) const;
    /// The floats in each message of a dense table, padding included.
    std::int64_t stride(int table) const { return plan().tables[table].height / servers() + 1; }

    /// Adds a message to the report.
    MessageId log(Exchange exchange);
    /// Sends a request or a reply, as a Flow that names its message.
    void post(Context& context, LaneId from, LaneId to, Bytes bytes, Packet packet, Moment now) const;
    /// Keeps what a message carries, while there is room.
    void keepRows(MessageId message, std::shared_ptr<const Rows> rows);
    /// Keeps a dense slice's values, while there is room.
    void keepDense(const DenseStore& store, int server, Moment now);
    /// A corrected job gives some parameters a rate of their own.
    void applyOwnRates(DenseStore& store) const;
    void addPoint(std::vector<Series>& all, const Series& which, Point point);
    /// Adds a finding, unless one with its code and table is there.
    void note(Finding finding);
    /// Notes why a real job would die here. A worker that gets the result has failed.
    Failure stop(Finding finding);

    /// Sparse tables that the servers load at the start. May be null.
    std::shared_ptr<const SavedTables> initialRows;
    /// The folder of the last complete checkpoint in the run's files, or "".
    std::string lastCheckpoint;

private:
    Service() = default;

    const Job* m_job = nullptr;
    const Recording* m_recording = nullptr;
    std::shared_ptr<PsReport> m_report;
    SiteId m_firstSite = 0;
    Bytes m_keptBytes = 0;
    DenseHistory m_dense;
    Bytes m_denseBytes = 0;
    std::map<std::string, float> m_ownRates;
    std::map<std::tuple<const void*, int, int, int>, std::size_t> m_series;
    std::vector<Finding> m_findings;
};

} // namespace shardscope::ps
