/* Runs a model once through TensorFlow Lite's C API: invoke MODEL INPUTS OUTPUTS [THREADS]
   INPUTS holds the raw bytes of each input in turn, and OUTPUTS gets those of each output. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* With TensorFlow's headers, #include "tensorflow/lite/c/c_api.h" in place of these lines. */
typedef struct TfLiteModel TfLiteModel;
typedef struct TfLiteInterpreterOptions TfLiteInterpreterOptions;
typedef struct TfLiteInterpreter TfLiteInterpreter;
typedef struct TfLiteTensor TfLiteTensor;
TfLiteModel *TfLiteModelCreateFromFile(const char *path);
void TfLiteModelDelete(TfLiteModel *);
TfLiteInterpreterOptions *TfLiteInterpreterOptionsCreate(void);
void TfLiteInterpreterOptionsSetNumThreads(TfLiteInterpreterOptions *, int32_t count);
void TfLiteInterpreterOptionsDelete(TfLiteInterpreterOptions *);
TfLiteInterpreter *TfLiteInterpreterCreate(const TfLiteModel *, const TfLiteInterpreterOptions *);
int TfLiteInterpreterAllocateTensors(TfLiteInterpreter *);
int TfLiteInterpreterInvoke(TfLiteInterpreter *);
int32_t TfLiteInterpreterGetInputTensorCount(const TfLiteInterpreter *);
int32_t TfLiteInterpreterGetOutputTensorCount(const TfLiteInterpreter *);
TfLiteTensor *TfLiteInterpreterGetInputTensor(const TfLiteInterpreter *, int32_t position);
const TfLiteTensor *TfLiteInterpreterGetOutputTensor(const TfLiteInterpreter *, int32_t position);
void TfLiteInterpreterDelete(TfLiteInterpreter *);
void *TfLiteTensorData(const TfLiteTensor *);
size_t TfLiteTensorByteSize(const TfLiteTensor *);

static void require(int is_true, const char *problem) {
    if (is_true) return;
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

int main(int count, char **arguments) {
    require(count == 4 || count == 5, "Usage: invoke MODEL INPUTS OUTPUTS [THREADS]");
    TfLiteModel *model = TfLiteModelCreateFromFile(arguments[1]);
    require(model != NULL, "Cannot load the model.");
    TfLiteInterpreterOptions *options = TfLiteInterpreterOptionsCreate();
    TfLiteInterpreterOptionsSetNumThreads(options, count == 5 ? atoi(arguments[4]) : 1);
    TfLiteInterpreter *interpreter = TfLiteInterpreterCreate(model, options);
    TfLiteInterpreterOptionsDelete(options);
    require(interpreter && !TfLiteInterpreterAllocateTensors(interpreter), "Cannot set it up.");

    FILE *file = fopen(arguments[2], "rb");
    require(file != NULL, "Cannot open the inputs.");
    for (int i = 0; i < TfLiteInterpreterGetInputTensorCount(interpreter); i++) {
        TfLiteTensor *input = TfLiteInterpreterGetInputTensor(interpreter, i);
        size_t bytes = TfLiteTensorByteSize(input);
        require(fread(TfLiteTensorData(input), 1, bytes, file) == bytes, "The inputs are short.");
    }
    fclose(file);

    require(!TfLiteInterpreterInvoke(interpreter), "The run failed.");

    file = fopen(arguments[3], "wb");
    require(file != NULL, "Cannot open the outputs.");
    for (int i = 0; i < TfLiteInterpreterGetOutputTensorCount(interpreter); i++) {
        const TfLiteTensor *output = TfLiteInterpreterGetOutputTensor(interpreter, i);
        fwrite(TfLiteTensorData(output), 1, TfLiteTensorByteSize(output), file);
    }
    require(!ferror(file) && !fclose(file), "Cannot write the outputs.");

    TfLiteInterpreterDelete(interpreter);
    TfLiteModelDelete(model);
    return 0;
}
