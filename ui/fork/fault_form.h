#pragma once

#include "sim/interventions.h"
#include "ui/document/document.h"

#include <QWidget>

class QComboBox;
class QFormLayout;
class QLineEdit;

namespace shardscope {

/// The fields of one fault. It shows those that its kind has, and takes what it can from the selection and the cursor.
class FaultForm : public QWidget {
    Q_OBJECT

public:
    explicit FaultForm(Document& document);

    void takeWorkspace();
    void takeSelection();
    void takeCursor();
    /// It is read as a scenario's would be, and fails with the same words.
    Result<Intervention> fault() const;

signals:
    /// Enter was pressed in a field.
    void submitted();

private:
    QComboBox* addChoice(const QString& label, const QStringList& items = {});
    QLineEdit* addField(const QString& label, const QString& text, const QString& hint);
    Intervention::Kind kind() const;
    void showFields();
    /// The step that the cursor is in, on the chosen process.
    int stepAtCursor() const;

    Document& m_document;
    QFormLayout* m_form;
    QComboBox* m_kind;
    QComboBox* m_who;
    QComboBox* m_peer;
    QLineEdit* m_factor;
    QLineEdit* m_memory;
    QComboBox* m_message;
    QLineEdit* m_count;
    QLineEdit* m_variable;
    QLineEdit* m_key;
    QLineEdit* m_element;
    QComboBox* m_change;
    QLineEdit* m_operand;
    QComboBox* m_start;
    QLineEdit* m_length;
};

} // namespace shardscope
