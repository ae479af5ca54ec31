#pragma once

#include "tests/support/test.h"
#include "ui/shell/main_window.h"

#include <QImage>

namespace shardscope::test {

/// The real main window, shown and active at 1366 x 768. What cannot be done or found fails the test.
class Window : public MainWindow {
public:
    enum class Settings : std::uint8_t { Fresh, Kept };

    explicit Window(Settings settings = Settings::Fresh);
    explicit Window(const std::filesystem::path& path) : Window() { openAndWait(path); }

    void openAndWait(const std::filesystem::path& path);
    void show(WorkspacePtr workspace);
    /// Runs the event loop until the document and all panels on screen have finished their work.
    void waitUntilIdle();

    /// Brings the panel on screen, and waits until it is idle.
    Panel& panel(const QString& id);
    /// The first of this type on screen within `parent`, with this object name, accessible name or text, if one is
    /// given.
    template <typename T>
    T& find(const QString& name = {}, QWidget* parent = nullptr) {
        return static_cast<T&>(findWidget(T::staticMetaObject, name, parent));
    }
    /// The action with this text, in a menu or a panel.
    QAction& action(const QString& text);

    /// Each of these waits until the window is idle again.
    void click(const QString& button, QWidget* parent = nullptr);
    void press(Qt::Key key, Qt::KeyboardModifiers modifiers = {});
    void trigger(const QString& text);

    /// The window or a part of it. With SHARDSCOPE_PICTURES set to a folder, one with a name is also saved there.
    QImage picture(const QString& name = {}, QWidget* part = nullptr);
    /// The banner's text, or "".
    std::string banner();

private:
    explicit Window(std::nullptr_t);
    QWidget& findWidget(const QMetaObject& type, const QString& name, QWidget* parent);
};

} // namespace shardscope::test
