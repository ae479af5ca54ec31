#pragma once

#include "ui/shell/perspectives.h"
#include "ui/widgets/panel.h"

#include <QMainWindow>

namespace shardscope {

/// Holds every panel of panels.def in a flat dock, arranges them as a perspective says, and remembers how the user
/// rearranged each one.
class PanelArea : public QMainWindow {
    Q_OBJECT

public:
    struct Entry {
        QString id;
        QString title;
        Panel* panel = nullptr;
        QDockWidget* dock = nullptr;
    };

    explicit PanelArea(Document& document, QWidget* parent = nullptr);

    const std::vector<Entry>& entries() const { return m_entries; }
    /// Null if there is no such panel.
    const Entry* find(const QString& id) const;
    /// Null before the first `arrange`.
    const Perspective* perspective() const { return m_perspective; }

    void arrange(const Perspective& perspective);
    void resetLayout();
    void saveLayout();
    /// Shows a panel, and gives it most of its column if `enlarge` is set.
    void reveal(const QString& id, bool enlarge = false);
    /// Undoes what `reveal` enlarged, unless the user has changed the layout since.
    void shrinkRevealed();

    QMenu* createPopupMenu() override { return nullptr; }

private:
    void add(const QString& id, const QString& title, Panel* panel);
    void placeByDefault();
    QList<QDockWidget*> docksOf(const QStringList& ids) const;
    QList<QDockWidget*> columnOf(QDockWidget* dock) const;
    /// Changes when panels come or go, which makes older saved layouts useless.
    int layoutVersion() const;

    std::vector<Entry> m_entries;
    const Perspective* m_perspective = nullptr;
    struct Enlarged {
        QByteArray before;
        QByteArray after;
    } m_enlarged;
};

} // namespace shardscope
