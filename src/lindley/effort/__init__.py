"""How much work each job may take. It is planned from costs, so one seed gives one answer."""
