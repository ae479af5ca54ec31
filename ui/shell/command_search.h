#pragma once

#include <QFrame>
#include <QPointer>

class QLineEdit;
class QTreeWidget;

namespace shardscope {

/// Finds a named action by a few letters of its name, and runs it.
class CommandSearch : public QFrame {
    Q_OBJECT

public:
    struct Command {
        /// The menus or the panel that it is in: "View › Theme".
        QString path;
        QPointer<QAction> action;
        /// The id of the panel that it belongs to, if one.
        QString panel;
    };

    explicit CommandSearch(QWidget* parent);

    /// The enabled actions of `owner` and of its menus.
    static void collect(const QWidget& owner, const QString& path, const QString& panel, std::vector<Command>& into);
    /// A command for each tab inside a panel, unless the panel has its own by that name.
    static void collectTabs(QWidget& owner, const QString& path, const QString& panel, std::vector<Command>& into);
    void open(std::vector<Command> commands);

signals:
    /// Just before an action of this panel is run.
    void panelWanted(const QString& id);

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;

private:
    void filter();
    void runCurrent();
    void dismiss();

    std::vector<Command> m_commands;
    QLineEdit* m_query;
    QTreeWidget* m_list;
    QPointer<QWidget> m_focusBefore;
};

} // namespace shardscope
