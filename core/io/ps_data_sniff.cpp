#include "base/text.h"
#include "io/file_content.h"
#include "io/ps_data.h"
#include "io/ps_data_cells.h"
#include "io/timing/timings.h"

#include <algorithm>
#include <map>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

struct FirstLines {
    /// Titles, and then any header.
    std::vector<std::string> headings;
    std::vector<std::string> samples;
};

Result<FirstLines> firstDataLines(const fs::path& file) {
    constexpr std::size_t kMostLines = 1000, kMostBytes = 1 << 20;
    LineReader reader = SS_TRY(LineReader::open(file));
    std::vector<std::string> headings, lines;
    for (std::size_t bytes = 0; lines.size() < kMostLines && bytes < kMostBytes;) {
        const std::optional<std::string_view> line = SS_TRY(reader.next());
        if (!line)
            break;
        bytes += line->size() + 1;
        if (!isEmptyRow(*line))
            (lines.empty() && std::ssize(headings) < kMostHeadings && isHeading(*line) ? headings : lines)
                .emplace_back(*line);
    }
    if (lines.empty())
        return fail(Location{file.string()}, "the file holds no sample");
    return FirstLines{std::move(headings), std::move(lines)};
}

/// How many slots a line has if it is read as counts and values; 0 if it cannot be.
std::size_t countedSlots(std::string_view line) {
    std::size_t slots = 0;
    for (std::string_view word = takeWord(line); !word.empty(); word = takeWord(line), ++slots) {
        std::uint64_t count = parseKey(word).value_or(0);
        if (count == 0)
            return 0;
        for (; count > 0; --count)
            if (takeWord(line).empty())
                return 0;
    }
    return slots;
}

/// The number of slots that most lines have, so that a bad first line gets the blame and not all the others.
std::size_t usualCountedSlots(const std::vector<std::string>& lines) {
    std::map<std::size_t, std::size_t> votes;
    std::size_t best = 0;
    for (const std::string& line : lines)
        if (const std::size_t slots = countedSlots(line); slots > 0 && ++votes[slots] > votes[best])
            best = slots;
    return best;
}

/// Slots are the side of the colon that has words; or else that repeats more; or else that has shorter numbers.
DataFormat orderOfPairs(const std::vector<std::string>& lines) {
    struct Side {
        std::size_t words = 0;
        std::size_t letters = 0;
        std::set<std::string_view> distinct;
    };
    Side left;
    Side right;
    const auto note = [](Side& side, std::string_view text) {
        side.words += parseReal(text) ? 0 : 1;
        side.letters += text.size();
        side.distinct.insert(text);
    };
    std::size_t pairs = 0;
    for (std::string_view line : lines)
        for (std::string_view word = takeWord(line); !word.empty(); word = takeWord(line))
            if (const std::size_t colon = word.find(':'); colon != std::string_view::npos) {
                note(left, word.substr(0, colon));
                note(right, word.substr(colon + 1));
                ++pairs;
            }
    const auto score = [&](const Side& side) {
        const bool named = side.words * 2 > lines.size() || side.words * 2 > pairs;
        return std::tuple(!named, side.distinct.size(), side.letters);
    };
    return score(left) <= score(right) ? DataFormat::SlotValue : DataFormat::ValueSlot;
}

/// The one that cuts most lines into the same number of cells. In a tie a comma loses, since it also stands in numbers.
char separatorOf(const std::vector<std::string>& lines) {
    char best = ',';
    std::size_t most = 1;
    for (const char separator : kCellSeparators) {
        std::map<std::size_t, std::size_t> votes;
        for (const std::string& line : lines)
            if (const std::size_t cells = cellsOf(line, separator).size(); cells > 1 && ++votes[cells] >= most) {
                most = votes[cells];
                best = separator;
            }
    }
    return best;
}

/// Between tabs any 40 cells are Criteo's. Other tables of that width must also have its categories.
bool isCriteoLine(std::string_view line, char separator) {
    constexpr std::size_t kFields = 40, kFirstCategory = 14, kDigits = 8;
    std::vector<std::string_view> cells = cellsOf(line, separator);
    while (cells.size() > kFields && cells.back().empty())
        cells.pop_back();
    if (cells.size() != kFields || countedSlots(line) == kFields / 2)
        return false;
    return separator == '\t' || std::any_of(cells.begin() + kFirstCategory, cells.end(), [](std::string_view cell) {
               return cell.size() == kDigits && !parseReal(cell);
           });
}

DataFormat guessDataFormat(const std::vector<std::string>& lines) {
    const auto most = [&](const auto& holds) { return 2 * std::ranges::count_if(lines, holds) >= std::ssize(lines); };
    // A table may have a time of day in a column, but pairs start their line.
    if (most([](std::string_view line) { return line.find(':') < line.find_first_of(",;"); }))
        return orderOfPairs(lines);
    const char separator = separatorOf(lines);
    if (most([&](const std::string& line) { return isCriteoLine(line, separator); }))
        return DataFormat::Criteo;
    if (most([](const std::string& line) { return countedSlots(line) > 0; }))
        return DataFormat::Counted;
    return most([](const std::string& line) {
        return line.find_first_of(kCellSeparators) != std::string::npos || parseKey(trimmed(line)) > 1U;
    })
               ? DataFormat::Columns
               : DataFormat::Counted;
}

void nameColumns(const FirstLines& first, DataLayout& layout) {
    // Most lines have as many cells as the table has columns, but its last columns may be empty throughout.
    std::map<std::size_t, std::size_t> votes;
    std::size_t usual = 0, filled = 1;
    for (const std::string& line : first.samples) {
        std::vector<std::string_view> cells = cellsOf(line, layout.separator);
        if (const std::size_t count = ++votes[cells.size()]; count > votes[usual])
            usual = cells.size();
        while (!cells.empty() && cells.back().empty())
            cells.pop_back();
        filled = std::max(filled, cells.size());
    }
    const std::size_t columns = std::min(usual, filled);
    std::vector<std::string> names;
    for (auto line = first.headings.rbegin(); line != first.headings.rend() && names.empty(); ++line)
        names = namesInHeader(*line, layout.separator, columns);
    layout.hasHeader = !names.empty();
    for (std::size_t column = 0; column < std::max(columns, names.size()); ++column)
        layout.slotList.push_back({layout.hasHeader ? names[column] : std::to_string(column)});
}

/// What the first lines hold in one slot.
struct SlotEvidence {
    bool real = false;
    /// A whole number that is written as "4764.0".
    bool pointed = false;
    bool beyondOne = false;
    std::size_t values = 0;
};

Result<void> assignRoles(const fs::path& file, const std::vector<std::string>& samples, DataLayout& layout) {
    std::vector<SlotEvidence> evidence(layout.slotList.size());
    const auto note = [&](std::size_t slot, std::string_view word) {
        if (slot >= evidence.size())
            return;
        if (word.ends_with(".0") && parseKey(word.substr(0, word.size() - 2))) {
            evidence[slot].pointed = true;
            word.remove_suffix(2);
        }
        const std::optional<std::uint64_t> key = parseKey(word);
        // A whole number that is too long for an id, or has an exponent, is a bad id, and does not make a slot dense.
        const bool scientific = isScientificId(word);
        evidence[slot].real |=
            !key && !scientific && word.find_first_of(".eE-") != std::string_view::npos && parseReal(word);
        evidence[slot].beyondOne |= key.value_or(0) > 1 || scientific;
        ++evidence[slot].values;
    };
    absl::flat_hash_map<std::string, std::size_t> byName;
    for (std::string_view line : samples) {
        std::size_t slot = 0;
        if (layout.format == DataFormat::Columns) {
            for (std::string_view cell : cellsOf(line, layout.separator)) {
                for (std::string_view word = takeValue(cell); !word.empty(); word = takeValue(cell))
                    note(slot, word);
                ++slot;
            }
        } else if (layout.format == DataFormat::Counted) {
            if (countedSlots(line) != layout.slotList.size())
                continue;
            for (; slot < layout.slotList.size(); ++slot)
                for (std::uint64_t count = parseKey(takeWord(line)).value_or(0); count > 0; --count)
                    note(slot, takeWord(line));
        } else {
            const bool slotFirst = layout.format == DataFormat::SlotValue;
            for (std::string_view word = takeWord(line); !word.empty(); word = takeWord(line)) {
                const std::size_t colon = slotFirst ? word.rfind(':') : word.find(':');
                if (colon == std::string_view::npos)
                    continue;
                const std::string name(slotFirst ? word.substr(0, colon) : word.substr(colon + 1));
                const auto [found, added] = byName.emplace(name, layout.slotList.size());
                if (added) {
                    layout.slotList.push_back({name});
                    evidence.emplace_back();
                }
                note(found->second, slotFirst ? word.substr(colon + 1) : word.substr(0, colon));
            }
        }
    }
    if (layout.slotList.empty())
        return fail(Location{file.string(), 1}, "this is not {} data: no slot can be read{}",
                    dataFormatNames()[static_cast<std::size_t>(layout.format)],
                    layout.format == DataFormat::Counted ? "; for lines of bare ids, choose the format 'columns'" : "");
    // An array of floats writes its ids with a point too. Beside plain ids, such numbers are dense.
    const bool plainIds = std::ranges::any_of(
        evidence, [](const SlotEvidence& seen) { return seen.beyondOne && !seen.real && !seen.pointed; });
    for (std::size_t slot = 0; slot < layout.slotList.size(); ++slot) {
        const std::string name = lowerCase(layout.slotList[slot].name);
        const SlotEvidence& seen = evidence[slot];
        if (seen.real || (seen.pointed && plainIds) || name.starts_with("dense"))
            layout.slotList[slot].role = SlotRole::Dense;
        else if (name == "label" || name == "click" || name == "clk" || name == "show" ||
                 (!seen.beyondOne && seen.values <= samples.size() && 2 * seen.values > samples.size()))
            layout.slotList[slot].role = SlotRole::Label;
    }
    return {};
}

} // namespace

Result<DataLayout> sniffData(const fs::path& file, std::optional<DataFormat> format) {
    const FirstLines first = SS_TRY(firstDataLines(file));
    const std::vector<std::string>& lines = first.samples;
    DataLayout layout{.format = format ? *format : guessDataFormat(lines)};
    if (layout.format == DataFormat::Criteo || layout.format == DataFormat::Columns)
        layout.separator = separatorOf(lines);
    if (layout.format == DataFormat::Criteo) {
        constexpr int kCategories = 26;
        layout.slotList = {{"click", SlotRole::Label}, {"dense_feature", SlotRole::Dense}};
        for (int category = 1; category <= kCategories; ++category)
            layout.slotList.push_back({std::to_string(category)});
        return layout;
    }
    if (layout.format == DataFormat::Columns)
        nameColumns(first, layout);
    if (layout.format == DataFormat::Counted)
        for (std::size_t count = usualCountedSlots(lines); layout.slotList.size() < count;)
            layout.slotList.push_back({std::to_string(layout.slotList.size())});
    SS_TRY(assignRoles(file, lines, layout));
    return layout;
}

Result<DataFormat> sniffDataFormat(const fs::path& file) {
    return guessDataFormat(SS_TRY(firstDataLines(file)).samples);
}

bool looksLikeData(const fs::path& file) {
    const Result<DataLayout> layout = sniffData(file);
    if (!layout || std::ranges::count(layout->slotList, SlotRole::Ids, &DataSlot::role) == 0)
        return false;
    SampleReader reader({file}, *layout);
    const auto nextHasIds = [&] {
        const Result<bool> read = reader.next();
        if (!read)
            return read.error().code == kRespeltNumber;
        return *read &&
               std::ranges::any_of(reader.sample(), [](const SlotValues& values) { return !values.ids.empty(); });
    };
    // A bad first line before good ones is data with a slip, whose error then names that line.
    return (nextHasIds() || (nextHasIds() && nextHasIds() && nextHasIds())) && !isTimingFile(file);
}

Result<std::vector<fs::path>> listDataFiles(const fs::path& path) {
    std::error_code error;
    if (!fs::is_directory(path, error))
        return std::vector{path};
    constexpr int kDeepest = 4;
    std::vector<fs::path> files;
    for (const TraceFile& file : SS_TRY(listTraceFiles({&path, 1}, kDeepest))) {
        const std::string name = lowerCase(file.name());
        const bool marker = name.starts_with('_') || name.starts_with("readme") || name.ends_with(".done") ||
                            name.ends_with(".crc") || name.ends_with(".md");
        if (file.member.empty() && !marker && fs::file_size(file.path, error) > 0)
            files.push_back(file.path);
    }
    if (files.empty())
        return fail(Location{path.string()}, "the folder holds no data file");
    return files;
}

} // namespace shardscope
