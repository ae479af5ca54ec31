#pragma once

#include "ui/document/document.h"

#include <QWidget>

namespace shardscope {

/// A view of the document, which the window only arranges. A hidden panel does no work, and catches up when it is
/// shown. The actions that it adds to itself appear in its header and in command search.
class Panel : public QWidget {
    Q_OBJECT

public:
    enum Change { WorkspaceChange = 1, CursorChange = 2, SelectionChange = 4, ThemeChange = 8 };
    Q_DECLARE_FLAGS(Changes, Change)

    /// A picture to export, and the part of it to draw.
    struct Picture {
        std::shared_ptr<const Scene> scene;
        QRectF area;
    };

    explicit Panel(Document& document, QWidget* parent = nullptr);

    /// The whole picture, or as much as is on screen. Nothing for a panel that has none.
    virtual std::optional<Picture> picture(bool /*asSeen*/) const { return std::nullopt; }
    /// Whether background work for this panel is under way. Tests wait until none is.
    virtual bool busy() const { return false; }

protected:
    Document& document() const { return m_document; }
    /// Called while the panel is visible, with all that changed since the last call. The first call has every flag.
    virtual void refresh(Changes changes) = 0;

    void showEvent(QShowEvent* event) override;

private:
    void notice(Changes changes);

    Document& m_document;
    Changes m_pending;
};

Q_DECLARE_OPERATORS_FOR_FLAGS(Panel::Changes)
// That would otherwise hide the global operators with which Qt joins a modifier to a key.
using ::operator|;

} // namespace shardscope
