#include "ui/debug/bookmarks.h"
#include "ui/debug/mark_list.h"
#include "ui/scene/report_page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QLabel>
#include <QPlainTextEdit>

namespace shardscope {
namespace {

/// Places to come back to, over the notes that go with the workspace.
class BookmarksPanel : public Panel {
public:
    explicit BookmarksPanel(Document& document)
        : Panel(document), m_list(new MarkList("bookmark", "a name for this moment", "Where",
                                               [](const std::string&) { return Result<void>(); })),
          m_notes(new QPlainTextEdit) {
        m_list->setHint("Ctrl+B marks the cursor and the selection.");
        m_notes->setAccessibleName("Notes");
        m_notes->setPlaceholderText("Type here what a colleague should know");
        m_notes->document()->setDocumentMargin(1);
        m_notes->setTabChangesFocus(true);
        m_notes->setMinimumHeight(36);
        m_notes->setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Ignored);
        auto* below = new QVBoxLayout;
        below->setContentsMargins(12, 0, 8, 4);
        below->setSpacing(2);
        below->addWidget(plainLabel("Notes", Tone::Dim));
        below->addWidget(m_notes, 1);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_list, 2);
        column->addLayout(below, 1);

        connect(addNamedAction(this, "Bookmark This Moment", "plus"), &QAction::triggered, this,
                [&document] { addBookmark(document); });
        connect(m_list, &MarkList::entered, this, [this](int row, const QString& name) {
            if (row < 0)
                addBookmark(this->document(), name);
            else
                change([&](Marks& marks) { marks.bookmarks[row].name = name.toStdString(); });
        });
        connect(m_list, &MarkList::removed, this, [this](int row) {
            change([&](Marks& marks) { marks.bookmarks.erase(marks.bookmarks.begin() + row); });
        });
        connect(m_list, &MarkList::activated, this,
                [&document](int row) { goToBookmark(document, static_cast<std::size_t>(row)); });
        connect(m_notes, &QPlainTextEdit::textChanged, this,
                [this] { change([&](Marks& marks) { marks.notes = m_notes->toPlainText().toStdString(); }); });
        connect(&document, &Document::marksChanged, this, [this] { refresh({}); });
    }

protected:
    void refresh(Changes) override {
        const Marks& marks = document().marks();
        setEnabled(document().workspace() != nullptr);
        std::vector<MarkList::Row> rows;
        for (const Bookmark& bookmark : marks.bookmarks) {
            const QString where = qt(describeBookmark(*document().workspace(), bookmark));
            const bool here = bookmark.moment == document().cursor();
            rows.push_back({qt(bookmark.name),
                            (here ? "• " : "") + where,
                            where,
                            {},
                            here ? document().theme().cursor : QColor()});
        }
        m_list->setRows(rows);
        if (m_notes->toPlainText() != qt(marks.notes)) {
            const QSignalBlocker blocker(m_notes);
            m_notes->setPlainText(qt(marks.notes));
        }
    }

private:
    void change(const std::function<void(Marks&)>& edit) {
        Marks marks = document().marks();
        edit(marks);
        if (document().workspace() != nullptr)
            document().setMarks(std::move(marks));
    }

    MarkList* m_list;
    QPlainTextEdit* m_notes;
};

} // namespace

Panel* makeBookmarksPanel(Document& document) {
    return new BookmarksPanel(document);
}

} // namespace shardscope
