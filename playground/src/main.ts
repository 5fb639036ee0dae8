import "./style.css";
import { startActivity } from "./activity";
import { find, notify } from "./dom";
import { startLibrary } from "./library";
import { startOutput } from "./output";
import { startSharing } from "./sharing";
import { startSources } from "./sources";
import { startTheme } from "./theme";

find("#notice button").onclick = () => notify();
startTheme();
startActivity();
startSources();
startOutput();
startSharing();
void startLibrary();
