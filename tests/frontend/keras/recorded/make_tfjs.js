// Writes layers models as TensorFlow.js saves them, with its results, into the current folder.
// It needs the package @tensorflow/tfjs. Zip the files as tfjs_4.22.zip.
const fs = require("fs");
const tf = require("@tensorflow/tfjs");
const { layers, sequential } = tf;

const convs = () => [
  layers.zeroPadding2d({ padding: [[1, 0], [0, 2]], inputShape: [5, 5, 2] }),
  layers.conv2d({ filters: 3, kernelSize: 2, padding: "same", activation: "hardSigmoid" }),
  layers.upSampling2d({ size: [2, 2], interpolation: "bilinear" }),
  layers.depthwiseConv2d({ kernelSize: 2, depthMultiplier: 2, activation: "gelu_new" }),
  layers.separableConv2d({ filters: 2, kernelSize: 3, strides: 2 }),
  layers.batchNormalization(),
  layers.conv2dTranspose({ filters: 2, kernelSize: 3, strides: 2 }),
  layers.prelu({ sharedAxes: [1, 2] }),
  layers.averagePooling2d({ poolSize: 2 }),
  layers.cropping2D({ cropping: [[1, 0], [0, 0]] }),
  layers.leakyReLU(),
  layers.softmax({ axis: -1 }),
  layers.flatten(),
];
const sequences = () => [
  layers.embedding({ inputDim: 3, outputDim: 2, maskZero: true, inputLength: 5 }),
  layers.bidirectional({ layer: layers.lstm({ units: 2, returnSequences: true }) }),
  layers.gru({ units: 3, returnSequences: true, goBackwards: true }),
  layers.rnn({ cell: [layers.lstmCell({ units: 2 }), layers.simpleRNNCell({ units: 3 })], returnSequences: true }),
  layers.timeDistributed({ layer: layers.dense({ units: 4 }) }),
  layers.layerNormalization(),
  layers.conv1d({ filters: 2, kernelSize: 2 }),
  layers.maxPooling1d({ poolSize: 2 }),
  layers.dropout({ rate: 0.5 }),
  layers.globalAveragePooling1d({}),
];

(async () => {
  for (const [name, make] of Object.entries({ convs, sequences })) {
    const model = sequential({ layers: make() });
    const low = (weight) => (weight.name.includes("variance") ? 0.3 : -1);
    model.weights.forEach((weight, seed) => weight.write(tf.randomUniform(weight.shape, low(weight), 1, "float32", seed + 1)));
    const x = tf.floor(tf.randomUniform([4, ...model.inputs[0].shape.slice(1)], 0, 3, "float32", 1));
    await model.save(tf.io.withSaveHandler(async ({ modelTopology, weightSpecs, weightData, format }) => {
      const weightsManifest = [{ paths: [`${name}.bin`], weights: weightSpecs }];
      fs.writeFileSync(`${name}.json`, JSON.stringify({ modelTopology, format, weightsManifest }));
      fs.writeFileSync(`${name}.bin`, Buffer.from(weightData));
      return {};
    }));
    fs.writeFileSync(`${name}.values`, JSON.stringify([x.arraySync(), model.predict(x).arraySync()]));
  }
})();
