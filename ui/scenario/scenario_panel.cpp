#include "ui/scenario/yaml_editor.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QLabel>

namespace shardscope {
namespace {

/// The scenario as text. Applying it runs the job again, as one step of the undo stack.
class ScenarioPanel : public Panel {
public:
    explicit ScenarioPanel(Document& document)
        : Panel(document), m_editor(new YamlEditor), m_status(plainLabel({}, Tone::Dim)),
          m_revert(addNamedAction(this, "Revert")),
          m_apply(addNamedAction(this, "Apply", {}, Qt::ControlModifier | Qt::Key_Return)) {
        m_editor->setAccessibleName("Scenario text");
        m_status->setObjectName("status");
        m_status->setContentsMargins(12, 6, 12, 6);
        m_status->setWordWrap(true);
        setFocusProxy(m_editor);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_editor, 1);
        column->addWidget(m_status);

        connect(m_editor, &QPlainTextEdit::textChanged, this, [this] { showDraftState(); });
        connect(m_revert, &QAction::triggered, this, [this] { load(); });
        connect(m_apply, &QAction::triggered, this, [this] {
            const Result<void> started = this->document().editText(m_editor->toPlainText().toStdString());
            m_applying = started.has_value();
            if (!started)
                showError(started.error());
        });
        connect(&document, &Document::failed, this, [this](const Error& error) {
            if (m_applying)
                showError(error);
        });
        connect(&document, &Document::busyChanged, this, [this] { m_applying = false; });
        connect(&document, &Document::opened, this, [this] { load(); });
    }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(ThemeChange))
            m_editor->setTheme(document().theme());
        if (!changes.testFlag(WorkspaceChange))
            return;
        // What the user is typing is never thrown away for a change that came from elsewhere.
        if (m_editor->toPlainText() == m_loaded)
            return load();
        m_loaded = qt(document().scenarioText());
        showDraftState();
    }

private:
    void load() {
        m_loaded = qt(document().scenarioText());
        if (m_editor->toPlainText() != m_loaded)
            m_editor->setPlainText(m_loaded);
        m_loaded = m_editor->toPlainText();
        showDraftState();
    }

    void showDraftState() {
        const bool editable = document().workspace() != nullptr && document().workspace()->scenario;
        const bool drafted = editable && m_editor->toPlainText() != m_loaded;
        m_editor->setReadOnly(!editable);
        m_editor->markError(0);
        m_apply->setEnabled(drafted);
        m_revert->setEnabled(drafted);
        m_status->setStyleSheet({});
        m_status->setText(!editable ? "What is open has no scenario."
                          : drafted ? "Not applied yet. Apply (Ctrl+Enter) runs the job with this text."
                                    : "This is what ran. Change anything, then apply it; Undo goes back.");
    }

    void showError(const Error& error) {
        const Location& where = error.where;
        const bool isHere = where.line > 0 && where.file == document().scenarioFile().string();
        m_editor->markError(isHere ? where.line : 0, where.column);
        m_status->setStyleSheet("color:" + document().theme().failure.name());
        m_status->setText(qt(isHere ? fmt::format("Line {}: {}", where.line, error.message) : error.text()));
    }

    YamlEditor* m_editor;
    QLabel* m_status;
    QAction* m_revert;
    QAction* m_apply;
    /// The text of what is open, which the editor's differs from while there is a draft.
    QString m_loaded;
    bool m_applying = false;
};

} // namespace

Panel* makeScenarioPanel(Document& document) {
    return new ScenarioPanel(document);
}

} // namespace shardscope
