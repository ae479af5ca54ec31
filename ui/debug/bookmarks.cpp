#include "ui/debug/bookmarks.h"

#include "ui/document/cursor.h"

#include <algorithm>

namespace shardscope {
namespace {

std::string nameOfPlace(const Document& document) {
    const Recording* recording = document.recording();
    if (!document.selection().variable.empty())
        return document.selection().variable;
    if (const ProcessId process = recording != nullptr ? processAtCursor(document.state(), false) : -1; process >= 0)
        if (const auto span = spanAtCursor(*recording, process, document.cursor()))
            return recording->sites[span->site].name + " on " + recording->processes[process].name;
    return fmt::format("Bookmark {}", document.marks().bookmarks.size() + 1);
}

auto bookmarkHere(const Document& document) {
    return std::ranges::find_if(document.marks().bookmarks, [&](const Bookmark& bookmark) {
        return bookmark.moment == document.cursor() && bookmark.selection == document.selection();
    });
}

} // namespace

void addBookmark(Document& document, const QString& name) {
    if (document.workspace() == nullptr)
        return;
    Marks marks = document.marks();
    const auto here = marks.bookmarks.begin() + (bookmarkHere(document) - document.marks().bookmarks.begin());
    if (here == marks.bookmarks.end())
        marks.bookmarks.insert(
            std::ranges::upper_bound(marks.bookmarks, document.cursor(), {}, &Bookmark::moment),
            {name.isEmpty() ? nameOfPlace(document) : name.toStdString(), document.cursor(), document.selection()});
    else if (!name.isEmpty())
        here->name = name.toStdString();
    document.setMarks(std::move(marks));
}

void goToBookmark(Document& document, std::size_t index) {
    const Bookmark bookmark = document.marks().bookmarks[index];
    document.stopAt({bookmark.selection, bookmark.moment}, "Bookmark: " + qt(bookmark.name));
}

void goToBookmark(Document& document, Direction direction) {
    const std::vector<Bookmark>& all = document.marks().bookmarks;
    if (all.empty())
        return;
    const auto here = bookmarkHere(document);
    const bool atOne = here != all.end();
    const auto index =
        direction == Direction::Forwards
            ? (atOne ? here + 1 : std::ranges::lower_bound(all, document.cursor(), {}, &Bookmark::moment)) - all.begin()
            : (atOne ? here : std::ranges::upper_bound(all, document.cursor(), {}, &Bookmark::moment)) - all.begin() -
                  1;
    goToBookmark(document, static_cast<std::size_t>((index + std::ssize(all)) % std::ssize(all)));
}

} // namespace shardscope
