// A stand-in libcuda.so.1 for Python processes. Every entry point is in stand_in.py.
int PyGILState_Ensure(void);
void PyGILState_Release(int);
void *PyImport_ImportModule(const char *);
void *PyObject_CallMethod(void *, const char *, const char *, ...);
void *PyLong_AsVoidPtr(void *);

int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
    int state = PyGILState_Ensure();
    void *module = PyImport_ImportModule("support.stand_in");
    *found = PyLong_AsVoidPtr(PyObject_CallMethod(module, "entry_point", "s", name));
    PyGILState_Release(state);
    if (status) *status = !*found;
    return 0;
}
