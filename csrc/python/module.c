/* tritlab.runtime._core, on Python's stable ABI where it has one. tritlab/runtime/_core.pyi has the signatures. */
#include <Python.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "float_mode.h"
#include "host.h"
#include "lengths.h"
#include "system.h"

#define CAPSULE "tritlab.plan"
#define MAX_IDLE 64
#define MAX_PORTS 256
#define SLICE_COST 1e8 /* nanoseconds, by the program's estimate */

/* Each call under way has a workspace to itself. The idle ones are swapped atomically: there may be no GIL, and a lock
 * could be held at a fork. */
typedef struct {
    tl_program *program;
    Py_buffer steps;           /* a tl_plan, whose owner keeps all that it points to */
    tl_count sizes[MAX_PORTS]; /* each port's elements for one input */
    int inputs, ports;
    _Atomic(tl_workspace *) idle[MAX_IDLE];
} plan;

static void destroy(plan *self) {
    for (int i = 0; i < MAX_IDLE; i++) tl_workspace_destroy(self->idle[i]);
    tl_program_destroy(self->program);
    PyBuffer_Release(&self->steps);
    free(self);
}

static void destroy_capsule(PyObject *capsule) { destroy(PyCapsule_GetPointer(capsule, CAPSULE)); }

/* Appends a name to a list, which it gives up on failure. */
static PyObject *with_name(PyObject *list, const char *name) {
    PyObject *text = list ? PyUnicode_FromString(name) : NULL;
    if (!text || PyList_Append(list, text) < 0) Py_CLEAR(list);
    Py_XDECREF(text);
    return list;
}

static const tl_backend *find_backend(const char *name) {
    const tl_backend *backend;
    for (int i = 0; (backend = tl_available_backend(i)); i++) {
        if (strcmp(backend->name, name) == 0) return backend;
    }
    PyErr_Format(PyExc_ValueError, "this processor cannot run %s", name);
    return NULL;
}

static PyObject *backends(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    PyObject *names = PyList_New(0);
    for (int i = 0; tl_available_backend(i); i++) names = with_name(names, tl_available_backend(i)->name);
    return names;
}

static PyObject *kernel_table(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    const tl_backend *backend;
    if (!PyArg_ParseTuple(arguments, "s", &name) || !(backend = find_backend(name))) return NULL;
    PyObject *names = PyList_New(0);
    for (const tl_kernel *const *row = backend->kernels; *row; row++) names = with_name(names, (*row)->name);
    return names;
}

static int step_count(const plan *self) { return ((const tl_plan *)self->steps.buf)->steps_count; }

static PyObject *facts(PyObject *Py_UNUSED(module), PyObject *capsule) {
    plan *self = PyCapsule_GetPointer(capsule, CAPSULE);
    PyObject *list = self ? PyList_New(step_count(self)) : NULL;
    for (int i = 0; list && i < step_count(self); i++) {
        tl_facts f = tl_program_facts(self->program, i);
        PyObject *item = Py_BuildValue("siiiiiNiiNii", f.kernel, f.rows, f.groups, f.outputs, f.depth, f.tile_rows,
                                       PyBool_FromLong(f.banded), f.lanes, f.weight_bits, PyBool_FromLong(f.encodes),
                                       f.slots, f.tabled);
        if (!item || PyList_SetItem(list, i, item)) Py_CLEAR(list);
    }
    return list;
}

static bool read_sizes(plan *self, PyObject *sizes) {
    if (PyList_Size(sizes) > MAX_PORTS || self->steps.len != sizeof(tl_plan)) {
        PyErr_SetString(PyExc_ValueError, "this is not a plan that the core can run");
        return false;
    }
    self->ports = (int)PyList_Size(sizes);
    for (int i = 0; i < self->ports; i++) self->sizes[i] = (tl_count)PyLong_AsLong(PyList_GetItem(sizes, i));
    return !PyErr_Occurred();
}

/* Returns false with an exception set, if the arguments are wrong or memory runs out. */
static bool fill(plan *self, PyObject *arguments) {
    PyObject *sizes;
    const char *name;
    int threads;
    if (!PyArg_ParseTuple(arguments, "y*O!isi", &self->steps, &PyList_Type, &sizes, &self->inputs, &name, &threads))
        return false;
    const tl_backend *backend = find_backend(name);
    if (!backend || !read_sizes(self, sizes)) return false;
    PyThreadState *state = PyEval_SaveThread();
    self->program = tl_program_create(self->steps.buf, backend, threads);
    PyEval_RestoreThread(state);
    if (!self->program) PyErr_NoMemory();
    return self->program != NULL;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    plan *self = calloc(1, sizeof *self);
    if (!self) return PyErr_NoMemory();
    PyObject *capsule = fill(self, arguments) ? PyCapsule_New(self, CAPSULE, destroy_capsule) : NULL;
    if (!capsule) destroy(self);
    return capsule;
}

/* Returns whether the core can take an array as it lies. */
static bool describe(const Py_buffer *array, tl_port *port) {
    const char *format = array->format;
    if (!format[0] || format[1] || !strchr("fdB?ilq", format[0])) return false;
    if (format[0] == 'f' || format[0] == 'd') {
        port->type = array->itemsize == 4 ? TL_FLOAT32 : TL_FLOAT64;
    } else {
        port->type = array->itemsize == 1 ? TL_UINT8 : array->itemsize == 4 ? TL_INT32 : TL_INT64;
    }
    port->data = array->buf;
    return PyBuffer_IsContiguous(array, 'C') && (uintptr_t)array->buf % (uintptr_t)array->itemsize == 0;
}

static tl_workspace *take_workspace(plan *self) {
    for (int i = 0; i < MAX_IDLE; i++) {
        tl_workspace *idle = atomic_load(&self->idle[i]) ? atomic_exchange(&self->idle[i], NULL) : NULL;
        if (idle) return idle;
    }
    return tl_workspace_create();
}

static void leave_workspace(plan *self, tl_workspace *workspace) {
    for (int i = 0; i < MAX_IDLE && workspace; i++) workspace = atomic_exchange(&self->idle[i], workspace);
    tl_workspace_destroy(workspace);
}

static size_t port_size(const plan *self, int port, int length) {
    return (size_t)tl_count_at(self->steps.buf, self->sizes[port], length);
}

/* How many of the `left` inputs to run before Python may handle a signal. The slices of a call come out even. */
static size_t slice_length(const plan *self, size_t left, int length, int threads) {
    const double cost = tl_program_cost(self->program, length) * (double)left;
    if (cost <= SLICE_COST) return left;
    const double cores = fmax(1, fmin(threads, tl_processors()));
    return (size_t)fmin((double)left, fmax(cores, ceil((double)left / ceil(cost / cores / SLICE_COST))));
}

/* It moves the call's `ports` along the batch as it goes. */
static PyObject *run_batch(plan *self, tl_port *ports, tl_call call) {
    size_t count = call.count;
    tl_workspace *workspace = take_workspace(self);
    if (!workspace) return PyErr_NoMemory();
    tl_status status;
    do {
        call.count = slice_length(self, count, call.length, call.threads);
        PyThreadState *state = PyEval_SaveThread();
        status = tl_program_run(self->program, workspace, &call);
        PyEval_RestoreThread(state);
        for (int i = 0; i < self->ports; i++)
            ports[i].data =
                (char *)ports[i].data + call.count * port_size(self, i, call.length) * tl_type_bytes(ports[i].type);
        count -= call.count;
    } while (count && status == TL_OK && PyErr_CheckSignals() == 0);
    leave_workspace(self, workspace);
    if (PyErr_Occurred()) return NULL;
    return status == TL_OUT_OF_MEMORY ? PyErr_NoMemory() : PyBool_FromLong(status == TL_OK);
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *given, *result = NULL;
    Py_buffer arrays[MAX_PORTS], seconds = {0};
    Py_ssize_t count;
    tl_port ports[MAX_PORTS];
    int length, threads, past = 0, held = 0;
    unsigned long long pages = 0;
    if (!PyArg_ParseTuple(arguments, "OO!nii|Kiw*", &capsule, &PyTuple_Type, &given, &count, &length, &threads, &pages,
                          &past, &seconds))
        return NULL;
    plan *self = PyCapsule_GetPointer(capsule, CAPSULE);
    bool readable = true, fits = self && PyTuple_Size(given) == self->ports;
    for (; fits && held < self->ports; held++) {
        Py_buffer *array = &arrays[held];
        int access = held < self->inputs ? PyBUF_RECORDS_RO : PyBUF_RECORDS;
        if (PyObject_GetBuffer(PyTuple_GetItem(given, held), array, access)) break;
        readable &= describe(array, &ports[held]);
        fits = (size_t)array->len == (size_t)count * port_size(self, held, length) * (size_t)array->itemsize;
    }
    if (fits && seconds.buf) fits = (size_t)seconds.len == (size_t)step_count(self) * sizeof(double);
    if (!fits && !PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "the arrays' sizes do not match the plan");
    if (!PyErr_Occurred()) {
        const tl_call call = {ports, (size_t)count, threads, seconds.buf, length, (void *)(uintptr_t)pages, past};
        result = readable ? run_batch(self, ports, call) : Py_NewRef(Py_None);
    }
    while (held > 0) PyBuffer_Release(&arrays[--held]);
    PyBuffer_Release(&seconds);
    return result;
}

static PyObject *swap_float_mode(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned int mode;
    return PyArg_ParseTuple(arguments, "I", &mode) ? PyLong_FromUnsignedLong(tl_swap_float_mode(mode)) : NULL;
}

static PyMethodDef methods[] = {
    {"backends", backends, METH_NOARGS, NULL},
    {"kernel_table", kernel_table, METH_VARARGS, NULL},
    {"facts", facts, METH_O, NULL},
    {"prepare", prepare, METH_VARARGS, NULL},
    {"run", run, METH_VARARGS, NULL},
    {"swap_float_mode", swap_float_mode, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
