#include "tests/support/window.h"

#include "ui/shell/notices.h"

#include <QAbstractButton>
#include <QAction>
#include <QApplication>
#include <QDeadlineTimer>
#include <QSettings>

namespace shardscope::test {
namespace {

std::nullptr_t prepared(Window::Settings settings) {
    if (settings == Window::Settings::Fresh)
        QSettings("Shardscope", "Shardscope").clear();
    return nullptr;
}

} // namespace

Window::Window(Settings settings) : Window(prepared(settings)) {}

Window::Window(std::nullptr_t) {
    resize(1366, 768);
    QWidget::show();
    activateWindow();
    if (!QTest::qWaitForWindowActive(this))
        throw std::runtime_error("the window did not become active");
}

void Window::openAndWait(const std::filesystem::path& path) {
    open({path});
    waitUntilIdle();
    if (!banner().empty())
        throw std::runtime_error(banner());
}

void Window::show(WorkspacePtr workspace) {
    document().setWorkspace(std::move(workspace));
    waitUntilIdle();
}

void Window::waitUntilIdle() {
    // The timer bounds the wait for work that ends without an event.
    QTimer tick;
    tick.start(20);
    const QDeadlineTimer deadline(240'000);
    // Finished work may start more, by way of a layout or a queued call.
    for (int calm = 0; calm < 3; calm = busy() ? 0 : calm + 1) {
        QApplication::processEvents(busy() ? QEventLoop::WaitForMoreEvents : QEventLoop::AllEvents);
        QApplication::sendPostedEvents(nullptr, QEvent::DeferredDelete);
        if (deadline.hasExpired())
            throw std::runtime_error("the window never became idle");
    }
}

Panel& Window::panel(const QString& id) {
    Panel* shown = showPanel(id);
    if (shown == nullptr || !shown->isVisible())
        throw std::runtime_error("cannot show the panel " + id.toStdString());
    waitUntilIdle();
    return *shown;
}

QWidget& Window::findWidget(const QMetaObject& type, const QString& name, QWidget* parent) {
    for (QWidget* widget : (parent != nullptr ? parent : this)->findChildren<QWidget*>())
        if (widget->isVisible() && type.cast(widget) != nullptr &&
            (name.isEmpty() || widget->objectName() == name || widget->accessibleName() == name ||
             widget->property("text") == name))
            return *widget;
    throw std::runtime_error(fmt::format("no {} '{}' is on screen", type.className(), name.toStdString()));
}

QAction& Window::action(const QString& text) {
    for (QAction* candidate : findChildren<QAction*>())
        if (candidate->text() == text && candidate->isVisible())
            return *candidate;
    throw std::runtime_error("there is no action " + text.toStdString());
}

void Window::click(const QString& button, QWidget* parent) {
    QTest::mouseClick(&find<QAbstractButton>(button, parent), Qt::LeftButton);
    waitUntilIdle();
}

void Window::press(Qt::Key key, Qt::KeyboardModifiers modifiers) {
    QTest::keyClick(focusWidget() != nullptr ? focusWidget() : this, key, modifiers);
    waitUntilIdle();
}

void Window::trigger(const QString& text) {
    QAction& found = action(text);
    if (!found.isEnabled())
        throw std::runtime_error(text.toStdString() + " is disabled");
    found.trigger();
    waitUntilIdle();
}

QImage Window::picture(const QString& name, QWidget* part) {
    waitUntilIdle();
    const QImage image = (part != nullptr ? part : this)->grab().toImage();
    if (const QString folder = qEnvironmentVariable("SHARDSCOPE_PICTURES"); !folder.isEmpty() && !name.isEmpty())
        image.save(folder + '/' + name + ".png");
    return image;
}

std::string Window::banner() {
    return findChild<Banner*>()->text().toStdString();
}

} // namespace shardscope::test
