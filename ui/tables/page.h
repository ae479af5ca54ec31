#pragma once

// What the pages of the Tables panel share.

#include "ps/report.h"
#include "ui/document/background_task.h"
#include "ui/widgets/panel.h"

namespace shardscope {

/// The messages that stepping visits: those of the selected table and process.
class MessageTrail {
public:
    /// Whether the trail changed.
    bool follow(const ViewState& state);

    const std::vector<ps::MessageId>& order() const { return m_order; }
    /// The one at the cursor.
    std::optional<ps::MessageId> current() const { return m_current; }
    /// Its index in `order`, or -1.
    int place() const { return m_place; }

private:
    std::weak_ptr<const Workspace> m_workspace;
    std::optional<int> m_table;
    std::optional<ProcessId> m_process;
    std::vector<ps::MessageId> m_order;
    std::optional<ps::MessageId> m_current;
    int m_place = -1;
};

/// Work that follows the cursor and cannot be stopped. What is under way finishes and is shown, and then the newest
/// request is done; so the window never waits, and still shows something while it plays.
class FollowingTask {
public:
    /// It gives what to do with its result on the window's thread.
    using Work = std::function<std::function<void()>()>;

    void request(Work work);
    bool busy() const { return m_task.busy() || m_next != nullptr; }

private:
    Work m_next;
    BackgroundTask m_task;
};

/// Shows a scene that is laid out for this widget's size, with its tooltips.
class SceneCanvas : public QWidget {
public:
    SceneCanvas(Document& document, const QString& name);

    void setScene(std::shared_ptr<const Scene> scene, const QString& emptyText = {});
    std::optional<Panel::Picture> picture() const;

    std::function<void()> resized;
    std::function<void(QPointF)> pressed;
    std::function<void(QPointF)> doubleClicked;

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    /// Below 1 where the scene's smallest size does not fit.
    qreal scale() const;

    Document& m_document;
    std::shared_ptr<const Scene> m_scene;
    QString m_emptyText;
};

enum class TablesTab : std::uint8_t { Traffic, Messages, Rows, Key, Plots, Sweep, Settings };

struct TablesContext {
    Document& document;
    const MessageTrail& trail;
    std::function<void(TablesTab)> turnTo;
};

class TablesPage : public QWidget {
public:
    explicit TablesPage(TablesContext context) : m_context(std::move(context)) {}

    /// Called while the page is on screen and a workspace with tables is open, after any change.
    virtual void refresh() = 0;
    virtual bool busy() const { return false; }
    virtual std::optional<Panel::Picture> picture() const { return std::nullopt; }
    /// Puts the keyboard where this page is typed into.
    virtual void takeInput() {}

protected:
    const TablesContext& context() const { return m_context; }
    Document& document() const { return m_context.document; }
    const ViewState& state() const { return m_context.document.state(); }
    /// Whether the workspace or the table differs from the last time that this was asked.
    bool subjectChanged();
    /// Whether `refresh` has seen what is open. A resize can come before it has.
    bool isCurrent() const { return state().workspace && m_workspace.lock() == state().workspace; }
    /// The selected table if it has keys; else the first that has. Null if none has.
    const ps::Table* keyedTable() const;

private:
    TablesContext m_context;
    std::weak_ptr<const Workspace> m_workspace;
    std::optional<int> m_table;
};

TablesPage* makeTrafficPage(TablesContext context);
TablesPage* makeMessagesPage(TablesContext context);
/// A dense table's weights, or else the page of keyed rows.
TablesPage* makeRowsPage(TablesContext context);
TablesPage* makeKeyedRowsPage(TablesContext context);
TablesPage* makeKeyPage(TablesContext context);
TablesPage* makePlotsPage(TablesContext context);
TablesPage* makeSweepPage(TablesContext context);
TablesPage* makeSettingsPage(TablesContext context);

/// Whether there are messages to step through.
bool hasMessages(const Workspace* workspace);

} // namespace shardscope
