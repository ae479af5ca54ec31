#pragma once

#include "ui/widgets/controls.h"

#include <QDialog>
#include <QDialogButtonBox>
#include <QFormLayout>
#include <QLabel>
#include <QPushButton>

namespace shardscope {

/// Named fields, a note and two buttons. It does not block, and deletes itself when it closes.
class FormDialog : public QDialog {
public:
    FormDialog(QWidget* parent, const QString& title) : QDialog(parent), form(new QFormLayout(this)) {
        setWindowTitle(title);
        setAttribute(Qt::WA_DeleteOnClose);
        setMinimumWidth(520);
        form->setContentsMargins(18, 18, 18, 16);
        form->setHorizontalSpacing(16);
        form->setVerticalSpacing(8);
    }

    template <typename Field>
    Field* add(const QString& name) {
        auto* field = new Field;
        field->setAccessibleName(name);
        form->addRow(plainLabel(name, Tone::Dim), field);
        return field;
    }

    /// Gives the button that accepts.
    QPushButton* finish(const QString& verb, const QString& note) {
        QLabel* label = plainLabel(note, Tone::Dim);
        label->setWordWrap(true);
        form->addRow(label);
        auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
        QPushButton* go = buttons->addButton(verb, QDialogButtonBox::AcceptRole);
        go->setDefault(true);
        connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
        connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
        form->addRow(buttons);
        resize(minimumWidth(), heightForWidth(minimumWidth()));
        open();
        return go;
    }

    QFormLayout* form;
};

} // namespace shardscope
