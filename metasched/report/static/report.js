// It follows plot.js in one script. Each figure names its plot, and holds the arguments.

const PLOTS = { convergence: convergencePlot, prediction: predictionPlot, roofline: rooflinePlot };
for (const figure of document.querySelectorAll("figure[data-plot]")) {
  figure.prepend(PLOTS[figure.dataset.plot](...JSON.parse(figure.dataset.arguments)));
}
