#pragma once

#include "base/ids.h"
#include "base/result.h"

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace shardscope {

enum class Severity : std::uint8_t { Error, Warning, Info };

std::string_view nameOf(Severity severity);

/// Somewhere to jump to. Each part is optional. With a rank, `op` is in that rank's program; without, in the
/// one-device program.
struct Place {
    std::optional<Rank> rank;
    std::optional<int> step;
    std::optional<Moment> moment;
    OpRef op;
    bool inStartup = false;
    std::string variable;
    /// The user's own line, or the line of the program's file.
    Location source;
    /// For a process that is not a rank, such as a server: its index in the recording.
    std::optional<std::int32_t> process;
    /// Of `variable`, row-major.
    std::optional<std::int64_t> element;
    /// A parameter-server table by id, and one of its keys.
    std::optional<int> table;
    std::optional<std::uint64_t> key;
};

/// Evidence in rows and columns, such as the ranks' calls side by side.
struct TextTable {
    std::vector<std::string> header;
    std::vector<std::vector<std::string>> rows;
    /// The row to look at, or -1.
    int markedRow = -1;
};

/// A key of the finding's JSON object.
struct Detail {
    std::string key;
    std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<std::string>> value;
};

struct Finding {
    Severity severity = Severity::Info;
    /// Stable and snake_case, such as "collective_mismatch".
    std::string code;
    /// One plain sentence, with its full stop.
    std::string message;
    std::vector<std::string> evidence;
    std::string fix;
    Place place;
    std::optional<TextTable> table;
    std::vector<Detail> details;
};

/// Errors first, then warnings, each in the order found.
void sortBySeverity(std::vector<Finding>& findings);
const Finding* firstError(std::span<const Finding> findings);

/// The table in aligned columns, each line after `indent`, and the marked row behind a ">".
std::string formatTable(const TextTable& table, std::string_view indent = "");

} // namespace shardscope
