#pragma once

// Tables and their traffic in words, the same for the window and the command line.

#include "workspace/tables_report.h"

namespace shardscope {

/// "trainer 2", or what else the recording calls that worker.
std::string nameOfWorker(const Workspace& workspace, int worker);
std::string nameOfTable(const ps::Plan& plan, int table);
/// Six digits, as in a saved shard.
std::string formatWeight(float value);

/// "trainer 0 pushes 37 rows of emb to server 1".
std::string describeMessage(const Workspace& workspace, const ps::Exchange& message);
/// Its keys, bytes, staleness and times, as a name and a value each.
TextTable factsOfMessage(const ps::Exchange& message);
/// The fields of each row that a message carries. A dense table's are one "value" or "gradient".
std::vector<ps::RowField> carriedFields(const PsReport& report, const ps::Exchange& message);
/// The floats that go with the message's `index`-th key; none if they were not kept.
ps::Floats carriedRow(const PsReport& report, ps::MessageId message, std::size_t index);

/// "80 samples in 1 file (slot:value), 1 batch of 512; 26 slots of ids; left out: click (label)".
std::string describeData(const TablesReport& report);

/// `load` may be null.
TextTable tablesTable(const ps::Plan& plan, const ps::Load* load);
TextTable serversTable(const ps::Load& load);
TextTable hotKeysTable(const ps::Plan& plan, std::span<const ps::HotKey> keys);
/// Table, setting, value, and "given" or where the default comes from. The communicator's flags come last.
TextTable settingsTable(const ps::Plan& plan, std::optional<int> table, bool onlyDefaults);
/// A row for each event: time, step, event, by, ids, staleness and why.
std::vector<std::string> lifeHeader();
std::vector<std::string> lifeRow(const Workspace& workspace, const ps::KeyEvent& event);

} // namespace shardscope
