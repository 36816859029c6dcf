"""The page of `churn backtest`."""

from churn_pipeline.delivery.line_charts import line_chart
from churn_pipeline.delivery.pages import render
from churn_pipeline.lab.backtest_result import CONTENDERS, Backtest


def backtest_page(backtest: Backtest) -> str:
    def chart(figure: str, title: str) -> str:
        lines = {}
        for name in CONTENDERS:
            days = [day for day in backtest.days if name in getattr(day, figure)]
            lines[name] = [day.as_of for day in days], [getattr(d, figure)[name] for d in days]
        return line_chart(lines, "", title, dots=True, width=560)

    charts = {
        "Recall of each list": chart("recall", "Recall"),
        "ROC AUC": chart("roc_auc", "ROC AUC"),
    }
    return render("backtest.html", backtest=backtest, contenders=CONTENDERS, charts=charts)
