/* Reading the steps that `tritlab.runtime.steps` describes. */
#ifndef TL_PYTHON_STEPS_H
#define TL_PYTHON_STEPS_H

#include <Python.h>

#include "tritlab.h"

/* Fills a zeroed step, which then points into the description's arrays. Returns false with an exception set. */
bool tl_read_step(PyObject *description, tl_step *step);

#endif
