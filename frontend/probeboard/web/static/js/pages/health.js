import { healthContent } from "../curves/pages.js";
import { analysisPage } from "../shared/analysis-page.js";

analysisPage({ draw: ({ run, result }) => healthContent(run, result) });
