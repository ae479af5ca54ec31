#pragma once

// Training data as text, a sample to a line.

#include "io/line_reader.h"

#include <absl/container/flat_hash_map.h>

namespace shardscope {

enum class DataFormat : std::uint8_t {
    /// "1 0 2 17 4": for each slot, a count and that many values. This is what Paddle's datasets read.
    Counted,
    /// "click:0 1:737395".
    SlotValue,
    /// "0:1 737395:3".
    ValueSlot,
    /// A label, 13 integers and 26 hexadecimal categories. All but the label may be empty.
    Criteo,
    /// "4764,174 9,1": a cell for each slot, with blanks between its values. There may be a header.
    Columns
};

/// As a scenario spells them, in their order: "counted", "slot:value"...
const std::vector<std::string>& dataFormatNames();

enum class SlotRole : std::uint8_t { Ids, Dense, Label };

struct DataSlot {
    /// Where the file has no names, its position from 0. Criteo's are "click", "dense_feature" and "1" to "26".
    std::string name;
    SlotRole role = SlotRole::Ids;
    /// Nothing takes its values, so they may be any text.
    bool unread = false;
};

struct DataLayout {
    DataFormat format = DataFormat::Counted;
    std::vector<DataSlot> slotList;
    /// Criteo's categories are hashed to ids below this.
    std::uint64_t hashSize = 1'000'001;
    /// Of `Columns` and `Criteo`.
    char separator = ',';
    bool hasHeader = false;
};

/// What the first thousand lines say. A slot is dense if a value is no whole number, and a label if it is called so
/// or is a lone 0 or 1 in every line. `format` overrides the guess.
Result<DataLayout> sniffData(const std::filesystem::path& file, std::optional<DataFormat> format = {});
Result<DataFormat> sniffDataFormat(const std::filesystem::path& file);
/// Whether the first lines read as data, with at least one slot of ids.
bool looksLikeData(const std::filesystem::path& file);
/// A file, or the files in and below a folder in natural order. Hidden, empty and marker files are left out.
Result<std::vector<std::filesystem::path>> listDataFiles(const std::filesystem::path& path);

/// A dense slot fills `reals`, and the others `ids`. Both are empty where a line lacks the slot.
struct SlotValues {
    std::vector<std::uint64_t> ids;
    std::vector<double> reals;
};

/// The code of an error about a number that a spreadsheet or a locale has respelt.
inline constexpr std::string_view kRespeltNumber = "respelt_number";

/// Streams the samples of some files, each after any titles and header. A bad line is an error that names its file,
/// number and slot.
class SampleReader {
public:
    SampleReader(std::vector<std::filesystem::path> files, DataLayout layout);

    /// Moves to the next sample; false after the last.
    Result<bool> next();
    /// By slot of `layout`.
    const std::vector<SlotValues>& sample() const { return m_sample; }
    /// It grows when a line names a new slot.
    const DataLayout& layout() const { return m_layout; }
    /// The sample's file, by its index, and its line.
    std::size_t fileIndex() const { return m_nextFile - 1; }
    Location where() const { return m_lines ? m_lines->where() : Location(); }
    double fraction() const;

private:
    Result<void> checkHeader(std::string_view line) const;
    Result<void> parseCounted(std::string_view line);
    Result<void> parsePairs(std::string_view line);
    Result<void> parseCriteo(std::string_view line);
    Result<void> parseColumns(std::string_view line);
    Result<void> add(std::size_t slot, std::string_view word);
    Failure failOnValue(std::size_t slot, std::string_view word, std::string_view wanted) const;
    Failure failIn(std::size_t slot, const std::string& cause) const;

    std::vector<std::filesystem::path> m_files;
    DataLayout m_layout;
    absl::flat_hash_map<std::string, std::size_t> m_slotByName;
    std::size_t m_nextFile = 0;
    std::optional<LineReader> m_lines;
    /// How many more lines of this file may be titles or its header.
    int m_headingsLeft = 0;
    std::vector<SlotValues> m_sample;
};

/// Takes the next run of non-blanks off the front of `text`; empty at its end.
std::string_view takeWord(std::string_view& text);
/// The whole of `word` as an unsigned 64-bit number.
std::optional<std::uint64_t> parseKey(std::string_view word);

} // namespace shardscope
