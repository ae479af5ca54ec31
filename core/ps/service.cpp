#include "ps/service.h"

#include "base/units.h"
#include "ps/own_updates.h"
#include "ps/run_findings.h"
#include "ps/schedule.h"
#include "ps/server_actor.h"
#include "sim/engine.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

/// The keys and floats of all messages together, and the floats of one dense message.
constexpr Bytes kMostMessageBytes = Bytes{3} << 29;
constexpr std::size_t kMostDenseFloatsKept = 1 << 14;
/// The versions of all dense slices together.
constexpr Bytes kMostDenseHistory = Bytes{1} << 26;
/// A GEO trainer's own copy of a table.
constexpr std::int64_t kMostLocalFloats = std::int64_t{1} << 28;

Result<void> checkTable(const Plan& plan, const Job& job, const Table& table) {
    if (table.kind == TableKind::Geo && (table.height < 1 || table.height > kMostLocalFloats / table.width))
        return fail(plan.config.where,
                    "under GEO every trainer holds all of '{}', so it needs a height, and at most {}; use the mode "
                    "async, or list it in 'remote_sparse'",
                    table.name, formatCount(kMostLocalFloats, "float"));
    if (table.kind == TableKind::Tensor)
        SS_TRY(scheduledRate(plan.config, 0, 1));
    for (const OptimizerArray& array : table.optimizer.arrays)
        if (table.kind == TableKind::Dense && array.name != "Param" && !array.initializer.starts_with("fill_constant"))
            return fail(plan.config.where, "the startup gives no constant for the {} of table {}", array.name,
                        table.id);
    if (const auto given = job.parameters.find(table.name);
        table.kind == TableKind::Sparse && given != job.parameters.end() &&
        (!given->second.known() || given->second.shape().size() != 2 || given->second.shape().back() != table.width))
        return fail("'parameters' gives '{}' as {}, but its rows are {} wide", table.name, describe(given->second),
                    table.width);
    return {};
}

} // namespace

std::int64_t TableRows::count() const {
    std::int64_t rows = 0;
    for (const auto& store : byServer)
        rows += store->size();
    return rows;
}

Result<Service> Service::make(std::shared_ptr<const Plan> plan, const Job& job, Recording& recording) {
    Service service;
    service.m_job = &job;
    service.m_recording = &recording;
    service.m_firstSite = static_cast<SiteId>(recording.sites.size());
    for (const Table& table : plan->tables) {
        SS_TRY(checkTable(*plan, job, table));
        for (int command = 0; command < kCommandCount; ++command)
            recording.sites.push_back(
                {std::string(nameOf(static_cast<Command>(command))), table.name, SpanKind::Sparse});
    }
    service.m_report = std::make_shared<PsReport>();
    PsReport& report = *service.m_report;
    report.workers = plan->tables.back().trainers;
    report.servers = plan->config.servers;
    report.specs = std::make_shared<const TableSpecs>(SS_TRY(TableSpecs::of(*plan, job.seed)));
    report.servedOrder.resize(report.servers);
    for (const auto& [name, own] : heededUpdatesOf(*plan))
        if (own.rate.value_or(1) != 1)
            service.m_ownRates[name] = static_cast<float>(own.rate.value_or(1));
    report.plan = std::move(plan);
    return service;
}

void Service::addServers(Engine& engine) {
    for (int index = 0; index < servers(); ++index)
        engine.add(std::make_unique<ServerActor>(*this, index));
}

SiteId Service::siteOf(Command command, int table) const {
    return m_firstSite + static_cast<SiteId>(table * kCommandCount) + static_cast<SiteId>(command);
}

/// GPU-PS keeps its tables in the devices' own memory.
const Link& Service::link() const {
    return plan().config.gpu ? m_job->cluster.withinHost : m_job->cluster.betweenHosts;
}

const SendContext& Service::contextOf(int table) const {
    return plan().sends[table];
}

std::vector<const Variable*> Service::variablesOf(int table) const {
    const SendContext& context = contextOf(table);
    const Program& program = *plan().trainers[context.program].stages.front().programs.main;
    std::vector<const Variable*> variables;
    for (const std::string& name : context.parameters)
        variables.push_back(&program.variable(program.find(name)));
    return variables;
}

MessageId Service::log(Exchange exchange) {
    m_report->messages.push_back(std::move(exchange));
    return static_cast<MessageId>(m_report->messages.size() - 1);
}

void Service::post(Context& context, LaneId from, LaneId to, Bytes bytes, Packet packet, Moment now) const {
    std::vector<Flow>& flows = context.recording().flows;
    const std::size_t before = flows.size();
    const MessageId id = packet.id;
    const SiteId site = siteOf(packet.command, packet.table);
    context.post({from, to, bytes, site, std::make_shared<const Packet>(std::move(packet))}, link(), now);
    if (flows.size() > before)
        flows.back().detail = id;
}

void Service::keepRows(MessageId message, std::shared_ptr<const Rows> rows) {
    if (!rows || (rows->keys.empty() && rows->values.size() > kMostDenseFloatsKept))
        return;
    Exchange& exchange = m_report->messages[message];
    m_keptBytes += 12 * std::ssize(rows->keys) + 4 * std::ssize(rows->values);
    if (m_keptBytes > kMostMessageBytes)
        m_report->detailUntil = std::min(m_report->detailUntil, exchange.sent - 1);
    else
        exchange.rows = std::move(rows);
}

void Service::keepDense(const DenseStore& store, int server, Moment now) {
    const bool keeps = m_job->fidelity == Fidelity::Values && (m_denseBytes += store.bytes()) <= kMostDenseHistory;
    m_dense[{store.table().id, server}].push_back(
        {now, keeps ? std::make_shared<const Rows>(store.snapshot()) : nullptr});
}

void Service::applyOwnRates(DenseStore& store) const {
    std::size_t next = 0;
    for (const Variable* variable : variablesOf(store.table().id)) {
        const std::size_t first = std::exchange(next, next + elementCount(variable->shape.value_or(Shape())));
        if (const auto own = m_ownRates.find(variable->name); own != m_ownRates.end())
            store.scaleRate(first, next, own->second);
    }
}

void Service::addPoint(std::vector<Series>& all, const Series& which, Point point) {
    const auto [entry, added] = m_series.try_emplace({&all, which.worker, which.server, which.table}, all.size());
    if (added)
        all.push_back(which);
    all[entry->second].points.push_back(point);
}

void Service::note(Finding finding) {
    if (std::ranges::none_of(m_findings, [&](const Finding& old) {
            return old.code == finding.code && old.place.table == finding.place.table;
        }))
        m_findings.push_back(std::move(finding));
}

Failure Service::stop(Finding finding) {
    Error error{finding.message, {}, std::string(kJobFailed)};
    finding.severity = Severity::Error;
    note(std::move(finding));
    return Failure(std::move(error));
}

Service::Results Service::finish(Engine& engine) {
    Results results{.report = m_report};
    const auto server = [&](int index) -> ServerActor& {
        return static_cast<ServerActor&>(engine.actor(m_report->processOf(index)));
    };
    for (const Table& table : plan().tables) {
        if (specs().layouts.contains(table.id)) {
            results.tables.push_back({table.name, table.id});
            for (int index = 0; index < servers(); ++index)
                results.tables.back().byServer.push_back(server(index).takeRows(table.id));
        }
        if (table.kind != TableKind::Dense)
            continue;
        Floats all;
        for (int index = 0; index < servers(); ++index) {
            DenseStore& store = server(index).dense(table.id);
            std::ranges::copy(store.weights()->values, std::back_inserter(all));
            if (std::vector<DenseVersion>& versions = m_dense[{table.id, index}];
                !versions.empty() && !versions.back().rows && m_job->fidelity == Fidelity::Values)
                versions.back().rows = std::make_shared<const Rows>(store.snapshot());
        }
        auto next = all.begin();
        for (const Variable* variable : variablesOf(table.id)) {
            const Shape shape = variable->shape.value_or(Shape());
            const auto first = std::exchange(next, next + elementCount(shape));
            results.parameters.emplace(variable->name, Tensor::of(DType::Float32, shape, Floats(first, next)));
        }
    }

    // The messages of one push leave together, one for each server.
    const Exchange* last = nullptr;
    for (const Exchange& push : m_report->messages) {
        if (push.staleness < 0)
            continue;
        if (last != nullptr && last->sent == push.sent && last->worker == push.worker && last->table == push.table) {
            const std::size_t series = m_series.at({&m_report->staleness, push.worker, -1, push.table});
            double& value = m_report->staleness[series].points.back().value;
            value = std::max<double>(value, push.staleness);
        } else {
            addPoint(m_report->staleness, {.worker = push.worker, .table = push.table},
                     {push.sent, push.step, static_cast<double>(push.staleness)});
        }
        last = &push;
    }
    for (std::vector<Series>* all : {&m_report->loss, &m_report->staleness, &m_report->drift, &m_report->growth})
        std::ranges::sort(*all, {}, [](const Series& one) { return std::tuple(one.table, one.worker, one.server); });
    for (Finding& finding : findingsOfTraffic(*m_report, *m_recording, m_job->cluster, results.tables))
        note(std::move(finding));
    results.dense = std::move(m_dense);
    results.findings = std::move(m_findings);
    return results;
}

} // namespace shardscope::ps
