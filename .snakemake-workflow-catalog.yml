usage:
  mandatory-flags:
    desc: >-
      Install the smallsample package beside Snakemake first, with `pip install .` in a checkout.
      The workflow needs no flag of its own.
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: true
