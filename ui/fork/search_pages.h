#pragma once

// The two searches that run a job many times: for an ordering that hangs, and for the least job that fails.

#include "ui/document/background_task.h"
#include "ui/document/document.h"
#include "workspace/schedule_check.h"
#include "workspace/shrink.h"

#include <QTimer>
#include <QWidget>

class QHBoxLayout;
class QLabel;
class QPushButton;

namespace shardscope {

class TextBlock;

/// A button that starts or cancels a search, how far it is, and its result as text.
class SearchPage : public QWidget {
public:
    void start();
    bool busy() const { return m_task.busy(); }
    /// Shows the result again, in the colours and for the workspace that the document now has.
    void refresh();

protected:
    SearchPage(Document& document, const QString& verb);

    /// Begins the work on `m_task`, whose end calls `refresh`.
    virtual void launch(const WorkspacePtr& workspace) = 0;
    /// Markup; it also sets the page's own buttons.
    virtual QString content() = 0;
    virtual void forget() = 0;

    QPushButton* addButton(const QString& text);
    QString findingHtml(const Finding& finding) const;
    QString tableHtml(const TextTable& table) const;
    /// Whether the result is about what is open now.
    bool current() const { return m_subject.lock() == m_document.state().workspace; }

    Document& m_document;
    BackgroundTask m_task;
    /// Why the last search or action failed.
    std::string m_error;

private:
    QString m_verb;
    QHBoxLayout* m_row;
    QPushButton* m_start;
    QLabel* m_status;
    TextBlock* m_text;
    QTimer m_poll;
    std::weak_ptr<const Workspace> m_subject;
};

class SchedulePage final : public SearchPage {
public:
    explicit SchedulePage(Document& document);

private:
    void launch(const WorkspacePtr& workspace) override;
    QString content() override;
    void forget() override { m_check.reset(); }
    const Finding* race() const;

    std::optional<ScheduleCheck> m_check;
    QPushButton* m_reproduce;
    QPushButton* m_goToRace;
};

class ShrinkPage final : public SearchPage {
public:
    explicit ShrinkPage(Document& document);

private:
    void launch(const WorkspacePtr& workspace) override;
    QString content() override;
    void forget() override { m_shrunk.reset(); }
    void save();

    std::optional<Shrunk> m_shrunk;
    QPushButton* m_open;
    QPushButton* m_save;
    QString m_saved;
};

} // namespace shardscope
